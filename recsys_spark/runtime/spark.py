"""What the runtimes of a classic session and of Spark Connect share: Spark reads the tables."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.dataset.partitioning import DatasetSize
from recsys_spark.engine.blocks import Engine
from recsys_spark.engine.frame_engine import FrameEngine, create_literal_reader
from recsys_spark.errors import DataError
from recsys_spark.files import TABLE_PREFIX, Path
from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.readers.file_set import FileSet
from recsys_spark.ingest.readers.frames import convert_in_memory_source, is_spark_frame
from recsys_spark.ingest.readers.spark.files import open_files
from recsys_spark.ingest.readers.spark.filters import apply_where
from recsys_spark.ingest.readers.spark.table import SparkTable, translate_spark_errors
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import Table
from recsys_spark.runtime.base import Runtime, Source
from recsys_spark.settings import InputSettings, Settings


class SparkRuntime(Runtime):
    spark: SparkSession
    engine: FrameEngine

    @property
    @abstractmethod
    def max_driver_rows(self) -> int:
        """The row count up to which `engine=auto` trains in this process."""

    def choose_engine(self, settings: Settings, size: DatasetSize, estimated_bytes: int) -> Engine:
        is_small = size.entry_count <= self.max_driver_rows and estimated_bytes <= settings.memory_budget
        return self.memory_engine if settings.engine == "auto" and is_small else self.engine

    def get_spark_runtime(self, reason: str) -> SparkRuntime:
        return self

    def open_table(self, source: Source, spec: InputSpec, settings: InputSettings) -> Table:
        condition = settings.where if spec.has_events else None
        if isinstance(source, str) and source.startswith(TABLE_PREFIX):
            with _translate_analysis_errors(source):
                table = self._wrap_frame(self.spark.table(source.removeprefix(TABLE_PREFIX)), source, spec)
        elif isinstance(source, str | os.PathLike):
            file_set = FileSet.from_path(self.open_path(source), spec, settings.get_file_settings(spec.purpose))
            if not condition and self._should_read_on_driver(file_set):
                return self._apply_time_zone(ArrowTable.from_files(file_set, self.memory_engine))
            with _translate_analysis_errors(file_set.name):
                table = open_files(self.engine, file_set)
        elif is_spark_frame(source):
            table = self._wrap_frame(source, f"The {spec.purpose} DataFrame", spec)
        else:
            arrow_table, name = convert_in_memory_source(source, spec)
            if not condition:
                return self._apply_time_zone(ArrowTable.from_arrow(arrow_table, name, spec, self.memory_engine))
            table = self._wrap_frame(self.engine.create_frame(arrow_table), name, spec)
        return apply_where(table, condition, settings) if condition else table

    def read_result(self, directory: Path) -> DataFrame:
        """Return the Parquet table that a run wrote to `directory`.

        `create_reader` may clone the session, and a write through a clone leaves the session's catalog cache stale.
        """
        return create_literal_reader(self.spark).parquet(directory.uri)

    @abstractmethod
    def _should_read_on_driver(self, file_set: FileSet) -> bool:
        """Return whether pyarrow reads `file_set` in this process, rather than Spark."""

    def _apply_time_zone(self, table: Table) -> Table:
        return replace(table, time_zone=self.engine.get_time_zone())

    def _wrap_frame(self, frame: DataFrame, name: str, spec: InputSpec) -> SparkTable:
        return SparkTable.from_frame(frame, name, spec, self.engine)


@contextmanager
def _translate_analysis_errors(name: str) -> Iterator[None]:
    try:
        with translate_spark_errors(name):
            yield
    except AnalysisException as error:
        raise DataError(f"{name} cannot be read: {str(error).splitlines()[0]}", name) from error
