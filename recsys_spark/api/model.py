"""A trained model on the caller's Spark session, for batch inference."""

from __future__ import annotations

import os
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.api.batch import BatchModel
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.frame_engine import FrameEngine
from recsys_spark.models.config import Config
from recsys_spark.runtime.sessions import create_spark_runtime


class Model(BatchModel[DataFrame]):
    """A trained model whose methods return Spark DataFrames.

    Each input is a Spark, pandas or polars DataFrame, an Arrow table, a path or `table:db.name`; a single-column input
    may be a list of ids. Other keywords override the serving settings, such as `seen` and `per_category`.
    """

    @property
    def spark(self) -> SparkSession:
        return self._engine.spark

    @property
    def _engine(self) -> FrameEngine:
        return self.runtime.get_spark_runtime("the result is a Spark DataFrame").engine

    def _convert_table(self, table: ResultTable) -> DataFrame:
        return self._engine.to_frame(table.blocks, table.make_converter(), table.schema)


def load(spark: SparkSession, path: str | os.PathLike[str], **settings: Any) -> Model:
    """Open the saved model at `path` on the session `spark`. `settings` override the serving settings.

    Raises:
        InputError: `path` holds no complete model, or a setting is invalid or was fixed by training.
    """
    return Model.open(create_spark_runtime(spark), path, Config.from_layers(settings))
