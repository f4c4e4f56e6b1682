"""Translation of corrupt model files into errors that state a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError

from recsys_spark.engine.concurrency import check_cancelled
from recsys_spark.errors import StorageError

CORRUPT_SLICE_PATTERN = re.compile(r"BadZipFile|Encountered error while reading file (\S*/part-\S+)")


@contextmanager
def translate_job_errors() -> Iterator[None]:
    """Raise StorageError if a job fails on a corrupt or missing model file, and CancelledError if already canceled.

    Any job can fail this way, because the blocks of a saved model are read lazily.
    """
    check_cancelled()
    try:
        yield
    except Py4JJavaError as error:
        if match := CORRUPT_SLICE_PATTERN.search(str(error)):
            path = match[1].rstrip(".") if match[1] else None
            raise StorageError(
                f"{path or 'A file of the model'} is damaged or missing. Copy the whole directory again, or save the "
                "model again.",
                path,
            ) from error
        raise
