"""The directory in which the client and the executors of a Spark Connect session exchange values."""

from __future__ import annotations

import atexit
import os
import pickle
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any, NamedTuple

from pyspark import cloudpickle

from recsys_spark.errors import StorageError
from recsys_spark.files import LocalPath, Path
from recsys_spark.remote_files import open_arrow_path

VARIABLE = "RECSYS_WORK_DIRECTORY"
REMEDY = f"Set the environment variable {VARIABLE} to a directory that both can write, such as /Volumes/... or s3://..."


class WorkDirectory:
    """A directory that is created on first use, and deleted at the end of `use_parent` or of the process.

    Its parent is the value of `VARIABLE`, or else the argument of `use_parent`, or else the client's temporary one.
    """

    def __init__(self) -> None:
        self._parent: Path | None = None
        self._path: Path | None = None
        self._lock = Lock()

    @contextmanager
    def use_parent(self, parent: Path) -> Iterator[None]:
        self._parent = parent
        try:
            yield
        finally:
            if self._path:
                _delete_directory(self._path)
            self._parent = self._path = None

    def create_subdirectory(self) -> Path:
        with self._lock:
            self._path = self._path or self._create_directory()
            subdirectory = self._path / uuid.uuid4().hex
        subdirectory.make_directory()
        return subdirectory

    def _create_directory(self) -> Path:
        parent = open_arrow_path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else self._parent
        path = (
            parent.absolute / f".work-{uuid.uuid4().hex}"
            if parent
            else LocalPath(tempfile.mkdtemp(prefix="recsys-spark-"))
        )
        try:
            (path / "running").write(b"")
        except OSError as error:
            raise StorageError(
                f"The client cannot write to {path}, which it must share with the executors: {error}. {REMEDY}", path
            ) from error
        atexit.register(_delete_directory, path)  # It precedes pyarrow's shutdown of S3, which was registered earlier.
        return path


class ValueFile(NamedTuple):
    """A file of consecutive pickles."""

    name: str
    offsets: list[int]
    size: int


def write_values(directory: Path, values: Iterable[Any]) -> ValueFile:
    """Write `values` to a new file in `directory`. Its name is unique, so two attempts of a task do not collide."""
    name = uuid.uuid4().hex
    offsets = []
    with (directory / name).create_file() as file:
        for value in values:
            offsets.append(file.tell())
            cloudpickle.dump(value, file)
        return ValueFile(name, offsets, file.tell())


class StoredValues:
    """The values that the tasks of one job wrote. Their `directory` is deleted when the client drops this object."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files: list[ValueFile] = []
        _finalizers[self] = weakref.finalize(self, _delete_directory, directory)
        _finalizers[self].atexit = False

    def read_value(self, task_index: int, position: int = 0) -> Any:
        name, offsets, _ = self.files[task_index]
        with (self.directory / name).open_file() as file:
            file.seek(offsets[position])
            return pickle.load(file)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def retain_files(self) -> None:
        """Keep the files for as long as the work directory exists."""
        _finalizers[self].detach()


_finalizers: weakref.WeakKeyDictionary[StoredValues, weakref.finalize[[Path], StoredValues]] = (
    weakref.WeakKeyDictionary()
)


def _delete_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.delete()
