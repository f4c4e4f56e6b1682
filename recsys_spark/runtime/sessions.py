"""Finding the caller's Spark session, without importing PySpark unless the caller has."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from recsys_spark.errors import SettingError
from recsys_spark.ingest.readers.frames import is_spark_frame
from recsys_spark.runtime.base import Source

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from recsys_spark.runtime.spark import SparkRuntime


def find_session(source: Source = None) -> SparkSession | None:
    """Return the session of `source` if it is a Spark DataFrame, and otherwise the active session, if any."""
    if is_spark_frame(source):
        return source.sparkSession
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def is_connect_session(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


def is_connect_selected() -> bool:
    """Return whether the environment makes PySpark create a Spark Connect session."""
    return "SPARK_REMOTE" in os.environ or "SPARK_CONNECT_MODE_ENABLED" in os.environ


def start_connect_session() -> SparkSession:
    """Connect to the server that the environment names. Raise SettingError if the client's libraries are missing."""
    try:
        from pyspark.sql import SparkSession

        return SparkSession.builder.getOrCreate()
    except ImportError as error:
        raise SettingError(
            f"SPARK_REMOTE selects Spark Connect, whose client is incomplete: {error} "
            "Run: pip install 'pyspark[connect]'",
            "SPARK_REMOTE",
        ) from error


def create_spark_runtime(spark: SparkSession) -> SparkRuntime:
    """Return the runtime for the type of `spark`. Each type's libraries may be absent where the other is used."""
    if is_connect_session(spark):
        from recsys_spark.runtime.connect import ConnectRuntime

        return ConnectRuntime(spark)
    from recsys_spark.runtime.classic import ClassicRuntime

    return ClassicRuntime(spark)
