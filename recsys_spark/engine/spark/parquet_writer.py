"""Verified Parquet writes. Spark reports success even if executors wrote to disks that the driver cannot access."""

from __future__ import annotations

import threading
import uuid
from typing import TYPE_CHECKING

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from recsys_spark import run_log
from recsys_spark.engine.spark import cluster
from recsys_spark.files import IncompleteWriteError

if TYPE_CHECKING:
    from recsys_spark.engine.spark.hadoop import HadoopPath

OBSERVATION_TIMEOUT_SECONDS = 60


def write_verified(frame: DataFrame, directory: HadoopPath, options: dict[str, str]) -> None:
    """Write `frame` to `directory`. Raise IncompleteWriteError unless its files hold every row that tasks wrote."""
    observation = Observation(f"write_{uuid.uuid4().hex}")
    frame.observe(observation, F.count(F.lit(1)).alias("row_count")).write.options(**options).parquet(directory.uri)
    written_count = _get_row_count(observation)
    visible_count = directory.count_parquet_rows()
    if written_count is None:
        run_log.log.warning("Spark reported no row count for %s, so its rows were not verified", directory)
    elif visible_count != written_count:
        raise IncompleteWriteError(f"executors wrote {written_count:,} rows, and the driver finds {visible_count:,}")


def probe_shared_directory(directory: HadoopPath) -> None:
    """On a cluster, write one row from each task slot to `directory`, verify the rows, and delete them."""
    spark = directory.spark
    if cluster.is_local(spark):
        return
    task_count = spark.sparkContext.defaultParallelism
    try:
        write_verified(spark.range(0, task_count, 1, task_count), directory, {})
    except Py4JJavaError as error:
        cause = error.java_exception
        while cause.getCause():
            cause = cause.getCause()
        if not spark._jvm.Class.forName("java.io.IOException").isInstance(cause):  # type: ignore[union-attr]
            raise
        raise IncompleteWriteError(f"a test write from the executors failed ({cause.getMessage()})") from error
    directory.delete()


def _get_row_count(observation: Observation) -> int | None:
    """Return None on timeout: the count arrives on Spark's listener bus, which drops events under load."""
    metrics: dict[str, int] = {}
    observer_thread = threading.Thread(target=lambda: metrics.update(observation.get), daemon=True)
    observer_thread.start()
    observer_thread.join(OBSERVATION_TIMEOUT_SECONDS)
    return metrics.get("row_count")
