"""Conversion between DataFrames and RDDs, as Arrow batches or raw bytes and never as pickled rows."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyspark import RDD
from pyspark.serializers import NoOpSerializer
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.engine.frame_engine import group_into_chunks, to_arrow_schema

ROWS_PER_BATCH = 10_000
_settings_lock = threading.RLock()


def to_arrow_chunks(frame: DataFrame) -> RDD[pa.Table]:
    """Return the rows of `frame` as Arrow tables of about `BYTES_PER_CHUNK` bytes."""
    return to_arrow_batches(frame, ROWS_PER_BATCH).mapPartitions(group_into_chunks)


def create_binary_frame(spark: SparkSession, values: RDD[bytes]) -> DataFrame:
    """Return a DataFrame with one binary column that contains `values`."""
    raw_values = values._reserialize(NoOpSerializer())
    encoder = spark._jvm.org.apache.spark.sql.Encoders.BINARY()  # type: ignore[union-attr]
    return DataFrame(spark._jsparkSession.createDataset(raw_values._jrdd.rdd(), encoder).toDF(), spark)


@contextmanager
def override_settings(frame: DataFrame, overrides: dict[str, str]) -> Iterator[None]:
    """Temporarily set the SQL settings `overrides` in the session of `frame`."""
    conf = frame._jdf.sparkSession().conf()
    with _settings_lock:
        previous_values = {key: conf.get(key) for key in overrides}
        for key, value in overrides.items():
            conf.set(key, value)
        try:
            yield
        finally:
            for key, previous_value in previous_values.items():
                conf.set(key, previous_value)


def to_arrow_batches(frame: DataFrame, rows_per_batch: int) -> RDD[pa.RecordBatch]:
    """Return `frame` as Arrow batches of up to `rows_per_batch` rows, on the executors.

    This uses the conversion of `toPandas`, because `mapInArrow` has more overhead per row.
    """
    spark = frame.sparkSession
    schema = to_arrow_schema(frame)
    arrow_settings = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": str(rows_per_batch),
        "spark.sql.execution.arrow.useLargeVarTypes": "false",
    }
    with override_settings(frame, arrow_settings):
        serialized: RDD[bytes] = RDD(frame._jdf.toArrowBatchRdd().toJavaRDD(), spark.sparkContext, NoOpSerializer())
    return serialized.map(lambda batch: pa.ipc.read_record_batch(pa.py_buffer(batch), schema))
