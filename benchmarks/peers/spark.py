"""The session of the peers that run on Spark."""

import os

from pyspark.sql import SparkSession


def start_session() -> SparkSession:
    """A local session as a careful user would set it up."""
    settings = {
        "spark.driver.memory": "8g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": 4 * (os.cpu_count() or 1),
    }
    return SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
