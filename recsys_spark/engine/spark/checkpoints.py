"""The checkpoint directory of training loops, which lets their state survive the loss of any executor."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from recsys_spark.engine.spark import cluster


@contextmanager
def use_checkpoint_directory(spark: SparkSession, directory: str) -> Iterator[None]:
    """On a cluster, temporarily set `directory` as the checkpoint directory of `spark`, unless it has one."""
    context = spark.sparkContext
    if cluster.is_local(spark) or context.getCheckpointDir():
        yield
        return
    with _apply_session_settings_to_context(spark):
        context.setCheckpointDir(directory)
        try:
            yield
        finally:
            context._jsc.sc().setCheckpointDir(None)


@contextmanager
def _apply_session_settings_to_context(spark: SparkSession) -> Iterator[None]:
    """Copy the session's Hadoop settings to the context, whose configuration is the one that RDD checkpoints use."""
    configuration = spark.sparkContext._jsc.hadoopConfiguration()
    session_keys = spark._jsparkSession.conf().getAll().keys().mkString("\n").splitlines()
    previous_values = {key: configuration.getRaw(key) for key in session_keys if not key.startswith("spark.")}
    try:
        for key in previous_values:
            configuration.set(key, spark.conf.get(key))
        yield
    finally:
        for key, value in previous_values.items():
            if value is None:
                configuration.unset(key)
            else:
                configuration.set(key, value)
