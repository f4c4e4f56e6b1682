"""Translation of out-of-memory failures into one error that states the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recsys_spark.errors import InputError

OUT_OF_MEMORY_PATTERN = re.compile(
    r"OutOfMemoryError|MemoryError|Unable to allocate|maxResultSize|exceeding (physical )?memory limits"
    r"|OOMKilled|exit code 137|Python worker exited unexpectedly|Answer from Java side is empty"
)
OUT_OF_MEMORY_MESSAGE = (
    "The run appears to be out of memory. Lower memory_budget (such as to 128MiB), or choose one model in place of "
    "auto; or add memory: use a larger machine, or increase spark.driver.memory and spark.executor.memoryOverhead."
)


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert an out-of-memory failure of the driver or an executor into a MemoryError that states the remedy."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            with suppress(Exception):  # Formatting a Java error calls the JVM, which may have exited.
                if isinstance(cause, MemoryError) or OUT_OF_MEMORY_PATTERN.search(str(cause)):
                    break
            cause = cause.__cause__ or cause.__context__
        if cause is None or isinstance(cause, InputError):
            raise
        raise MemoryError(OUT_OF_MEMORY_MESSAGE) from error
