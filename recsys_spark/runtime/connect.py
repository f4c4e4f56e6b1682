"""The runtime of a Spark Connect session: files go through pyarrow, and small data stays on the client."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine import machine, parquet
from recsys_spark.engine.blocks import Engine
from recsys_spark.engine.connect import engine as connect
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.files import Path
from recsys_spark.ingest.readers.file_set import FileSet
from recsys_spark.remote_files import open_arrow_path
from recsys_spark.runtime.spark import SparkRuntime
from recsys_spark.settings import Settings

MAX_CLIENT_FILES = 1000  # The estimate of their size reads each one.
MAX_UPLOAD_BYTES = 2**26
TASK_MEMORY_BUDGET = 192 * 2**20  # for one block, which keeps a task under the 1 GB of serverless compute


class ConnectRuntime(SparkRuntime):
    engine: connect.ConnectEngine

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.memory_engine = MemoryEngine(machine.get_usable_core_count())
        self.engine = connect.ConnectEngine(spark, self.memory_engine)

    def open_path(self, path: str | os.PathLike[str]) -> Path:
        return open_arrow_path(path)

    @property
    def max_driver_rows(self) -> int:
        return connect.MAX_CLIENT_ROWS

    def get_block_budget(self, settings: Settings, engine: Engine) -> int:
        is_default = settings.memory_budget == Settings.model_fields["memory_budget"].default
        return TASK_MEMORY_BUDGET if is_default and engine is self.engine else settings.memory_budget

    def use_work_directory(self, directory: Path) -> AbstractContextManager[None]:
        return self.engine.jobs.work_directory.use_parent(directory)

    def count_spark_jobs(self) -> int:
        return self.engine.jobs.job_count

    def read_result(self, directory: Path) -> DataFrame:
        """Upload a small result, since `directory` may be on the client alone."""
        is_small = sum(size for _, size in directory.walk()) <= MAX_UPLOAD_BYTES
        return self.engine.create_frame(parquet.read_table(directory)) if is_small else super().read_result(directory)

    def _should_read_on_driver(self, file_set: FileSet) -> bool:
        return len(file_set.files) <= MAX_CLIENT_FILES and file_set.estimate_size()[0] <= connect.MAX_CLIENT_ROWS
