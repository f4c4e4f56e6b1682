"""One copy of a model's arrays for all workers: the first to need it writes a file, and each maps that into memory."""

import copyreg
import gc
import io
import mmap
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import FileLock

from recsys_spark.api.online import OnlineModel
from recsys_spark.caching import Cacheable
from recsys_spark.engine.machine import release_free_memory

ALIGNMENT = 64  # bytes


@dataclass(frozen=True)
class SharedModelStore:
    directory: Path  # It must be private to the server, because its files are unpickled.

    def get_or_load(self, version: object, load_model: Callable[[], OnlineModel]) -> OnlineModel:
        """Return the model `version`, mapped from the store. If the store has another, replace it by `load_model()`."""
        with FileLock(self.directory / "lock"):
            if self._read_index()[0] != version:
                self._write_model(version, load_model())
                gc.collect()
                release_free_memory()
            _, structure, ranges = self._read_index()
            with (self.directory / "arrays").open("rb") as file:
                # A private mapping is shared until it is written to. Read-only arrays would need other kernels.
                memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return pickle.loads(structure, buffers=[memory[start:stop] for start, stop in ranges])

    def _read_index(self) -> tuple[object, bytes, list[tuple[int, int]]]:
        """Return the stored version, its pickle without the arrays, and the byte range of each array."""
        try:
            return pickle.loads((self.directory / "index").read_bytes())
        except (FileNotFoundError, EOFError, pickle.UnpicklingError):
            return None, b"", []

    def _write_model(self, version: object, model: OnlineModel) -> None:
        for name in ("index", "arrays"):  # Workers that have mapped the old file keep it.
            (self.directory / name).unlink(missing_ok=True)
        structure = io.BytesIO()
        ranges = []
        with (self.directory / "arrays").open("wb") as file:

            def write_array(buffer: pickle.PickleBuffer) -> None:
                start = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
                ranges.append((start, start + file.write(buffer.raw())))

            CachePreservingPickler(structure, protocol=5, buffer_callback=write_array).dump(model)
        (self.directory / "index").write_bytes(pickle.dumps((version, structure.getvalue(), ranges)))


class CachePreservingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles cached values. The indexes that requests use are among them, and are most of a model's memory."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Cacheable):
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)
