"""The runtime of one machine. It needs no JVM, and hands to Spark only what it cannot do itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from recsys_spark import run_log
from recsys_spark.dataset.partitioning import DatasetSize
from recsys_spark.engine import machine
from recsys_spark.engine.blocks import Engine
from recsys_spark.engine.layout import BYTES_PER_ENTRY
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.errors import InputError, format_setting
from recsys_spark.files import TABLE_PREFIX, Path
from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.readers.file_set import FileSet
from recsys_spark.ingest.readers.frames import convert_in_memory_source, is_spark_frame
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import Table
from recsys_spark.remote_files import is_remote, open_arrow_path
from recsys_spark.runtime.base import Runtime, Source
from recsys_spark.settings import InputSettings, Settings

if TYPE_CHECKING:
    from recsys_spark.runtime.spark import SparkRuntime

MAX_MEMORY_SHARE = 0.6  # of the machine, for the estimated peak of a job
PEAK_FACTOR = 4  # the peak memory of training and scoring, over the size of the packed blocks
BASE_BYTES = 2**29  # libraries and buffers


class LocalRuntime(Runtime):
    """Reads with pyarrow, and computes in memory. Without `start_spark`, work that needs Spark is an error."""

    def __init__(self, start_spark: Callable[[], SparkRuntime] | None = None) -> None:
        self.memory_engine = MemoryEngine(machine.get_usable_core_count())
        self._start_spark = start_spark
        self._spark_runtime: SparkRuntime | None = None

    def open_path(self, path: str | os.PathLike[str]) -> Path:
        text = os.fspath(path)
        if self._needs_hadoop(text):
            return self.get_spark_runtime(f"{text} is not a local file").open_path(text)
        return open_arrow_path(text)

    def open_table(self, source: Source, spec: InputSpec, settings: InputSettings) -> Table:
        is_path = isinstance(source, str | os.PathLike)
        if spec.has_events and settings.where:
            reason = "`where` is Spark SQL"
        elif is_spark_frame(source):
            reason = f"{spec.purpose} is a Spark DataFrame"
        elif not is_path:
            return ArrowTable.from_arrow(*convert_in_memory_source(source, spec), spec, self.memory_engine)
        elif os.fspath(source).startswith(TABLE_PREFIX) or self._needs_hadoop(os.fspath(source)):
            reason = f"{source} is not a local CSV or Parquet file"
        else:
            file_set = FileSet.from_path(self.open_path(source), spec, settings.get_file_settings(spec.purpose))
            row_count, buffered_bytes = file_set.estimate_size()
            is_forced = getattr(settings, "engine", None) == "memory"
            if is_forced or _is_within_memory_limit(PEAK_FACTOR * BYTES_PER_ENTRY * row_count + buffered_bytes):
                return ArrowTable.from_files(file_set, self.memory_engine)
            reason = _describe_overflow(f"{file_set.name}, with about {row_count:,} rows,")
        return self.get_spark_runtime(reason).open_table(source, spec, settings)

    def choose_engine(self, settings: Settings, size: DatasetSize, estimated_bytes: int) -> Engine:
        if settings.engine == "auto" and _is_within_memory_limit(PEAK_FACTOR * estimated_bytes):
            return self.memory_engine
        reason = "engine=spark is set" if settings.engine == "spark" else _describe_overflow("the model")
        spark_settings = settings.model_copy(update={"engine": "spark"})
        return self.get_spark_runtime(reason).choose_engine(spark_settings, size, estimated_bytes)

    def use_work_directory(self, directory: Path) -> AbstractContextManager[None]:
        return nullcontext()

    def release_cache(self) -> None:
        if self._spark_runtime:
            self._spark_runtime.release_cache()

    def count_spark_jobs(self) -> int:
        return self._spark_runtime.count_spark_jobs() if self._spark_runtime else 0

    def _needs_hadoop(self, path: str) -> bool:
        """A command opens a remote path with Spark's Hadoop configuration. Python calls use pyarrow."""
        return is_remote(path) and self._start_spark is not None

    def get_spark_runtime(self, reason: str) -> SparkRuntime:
        if self._start_spark is None:
            raise InputError(
                f"This needs Spark, because {reason}. Use `fit` or `load` in a Spark session, or a command."
            )
        if self._spark_runtime is None:
            run_log.log.info("Using Spark, because %s", reason)
            self._spark_runtime = self._start_spark()
        return self._spark_runtime


def _is_within_memory_limit(peak_bytes: int) -> bool:
    """Return whether a job with `peak_bytes` is safe on this machine. A small one always is, since a JVM is larger."""
    return peak_bytes <= max(MAX_MEMORY_SHARE * machine.get_memory_limit() - BASE_BYTES, BASE_BYTES)


def _describe_overflow(subject: str) -> str:
    return f"{subject} may not fit in memory ({format_setting('engine', 'memory')} overrides this)"
