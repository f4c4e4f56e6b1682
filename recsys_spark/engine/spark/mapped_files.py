"""File-backed cached values for local mode, where all tasks share the driver's disk.

The JVM then caches only a reference, and a task maps the arrays into memory instead of receiving them by socket.
"""

from __future__ import annotations

import mmap
import os
import pickle
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import SparkContext

from recsys_spark.kernels.aligned import CACHE_LINE

MIN_MAPPED_BYTES = 2**20  # A smaller value is faster to copy.


@dataclass(frozen=True)
class MappedFiles:
    """The files of one cached RDD, whose paths start with `prefix`."""

    prefix: Path
    min_bytes: int

    @classmethod
    def from_context(cls, context: SparkContext) -> MappedFiles | None:
        """Return new files in the temporary directory of `context`, or None if it cannot use any.

        A checkpoint would outlive the files that it refers to, and Windows cannot delete a mapped file.
        """
        if os.name != "posix" or not context._jsc.isLocal() or context.getCheckpointDir():
            return None
        return cls(Path(context._temp_dir, uuid.uuid4().hex), MIN_MAPPED_BYTES)

    def store_value(self, value: Any) -> Any:
        """Write the arrays of `value` to a new file, and return an object that unpickles as `value`."""
        buffers: list[pickle.PickleBuffer] = []
        content = pickle.dumps(value, 5, buffer_callback=buffers.append)
        if sum(buffer.raw().nbytes for buffer in buffers) < self.min_bytes:
            return value
        path, ranges = f"{self.prefix}-{uuid.uuid4().hex}", []
        with open(path, "wb") as file:
            for buffer in buffers:
                start = file.tell()
                ranges.append((start, start + file.write(buffer.raw())))
                file.write(bytes(-file.tell() % CACHE_LINE))
        return _Reference(content, path, ranges)

    def list_paths(self) -> list[Path]:
        return list(self.prefix.parent.glob(f"{self.prefix.name}-*"))


@dataclass(frozen=True)
class _Reference:
    content: bytes  # the pickled value, without its buffers
    path: str
    ranges: list[tuple[int, int]]  # of the buffers in the file

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_value, (self.content, self.path, self.ranges)


def _load_value(content: bytes, path: str, ranges: list[tuple[int, int]]) -> Any:
    with open(path, "rb") as file:  # Copy-on-write keeps the arrays writable, as the kernels are compiled for.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(content, buffers=[mapped[start:stop] for start, stop in ranges])
