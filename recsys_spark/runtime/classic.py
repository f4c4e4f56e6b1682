"""The runtime of a classic Spark session: files go through Hadoop, and blocks are RDDs."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

from pyspark.sql import SparkSession

from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.engine.spark import cluster
from recsys_spark.engine.spark.blocks import SparkEngine
from recsys_spark.engine.spark.cache import wait_until_released
from recsys_spark.engine.spark.checkpoints import use_checkpoint_directory
from recsys_spark.engine.spark.hadoop import HadoopPath
from recsys_spark.files import Path
from recsys_spark.ingest.readers.file_set import PARQUET, FileSet
from recsys_spark.runtime.spark import SparkRuntime

# Up to these row counts, the overhead of Spark jobs exceeds their speedup, so training runs in memory.
MAX_IN_MEMORY_ROWS = 3_000_000  # in local mode
MAX_CLUSTER_DRIVER_ROWS = 1_000_000  # on a cluster, where the driver has only a few of the cores
# In local mode, the driver reads local files up to these totals in less time than Spark SQL takes to start.
MAX_DRIVER_FILES, MAX_DRIVER_FILE_BYTES = 100, 2**24


class ClassicRuntime(SparkRuntime):
    def __init__(self, spark: SparkSession) -> None:
        cluster.require_supported_session(spark)
        self.spark = spark
        self.memory_engine = MemoryEngine(cluster.count_driver_cores(spark))

    @property
    def engine(self) -> SparkEngine:  # type: ignore[override]
        """An engine for the cores that the cluster has now."""
        return SparkEngine(self.spark)

    def open_path(self, path: str | os.PathLike[str]) -> Path:
        return HadoopPath(self.spark, os.fspath(path))

    @property
    def max_driver_rows(self) -> int:
        return MAX_IN_MEMORY_ROWS if cluster.is_local(self.spark) else MAX_CLUSTER_DRIVER_ROWS

    def _should_read_on_driver(self, file_set: FileSet) -> bool:
        paths = [file.path for file in file_set.files]
        return (
            cluster.is_local(self.spark)
            and len(paths) <= MAX_DRIVER_FILES
            # Hadoop has codecs for text files that pyarrow lacks.
            and (file_set.format.name == PARQUET or all(path.name.lower().endswith(".csv") for path in paths))
            and all(path.local_path for path in paths)
            and sum(path.get_size() for path in paths) <= MAX_DRIVER_FILE_BYTES
        )

    def use_work_directory(self, directory: Path) -> AbstractContextManager[None]:
        return use_checkpoint_directory(self.spark, (directory / "checkpoints").uri)

    def release_cache(self) -> None:
        wait_until_released()

    def count_spark_jobs(self) -> int:
        return cluster.count_started_jobs(self.spark)
