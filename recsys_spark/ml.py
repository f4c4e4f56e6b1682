"""A drop-in replacement for MLlib's ALS, in a pyspark.ml Pipeline or CrossValidator."""

from __future__ import annotations

import uuid
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.api import model as api
from recsys_spark.api.ml_params import MODEL_SETTING_PARAMS, EstimatorParams, RecommenderParams
from recsys_spark.ingest.readers.spark.columns import get_column
from recsys_spark.models.config import Config
from recsys_spark.models.registry import get_model_class
from recsys_spark.runtime.sessions import create_spark_runtime
from recsys_spark.storage import manifest


class Recommender(
    Estimator["RecommenderModel"], EstimatorParams, DefaultParamsReadable["Recommender"], DefaultParamsWritable
):
    """An estimator with the interface of ALS. It takes its params as keywords; `explainParams()` lists them."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> RecommenderModel:
        self.getColdStartStrategy()  # Raises before training if coldStartStrategy is invalid.
        has_ratings = self.isSet("ratingCol") or self.getRatingCol().lower() in map(str.lower, dataset.columns)
        roles = ["user", "item"]
        defaults = {name: self.getOrDefault(name) for name in ("seed", *MODEL_SETTING_PARAMS)}
        if has_ratings:
            roles.append("rating")
            defaults["feedback"] = "counts" if self.getImplicitPrefs() else "ratings"
        if self.getTimestampCol():
            roles.append("timestamp")
        defaults = {name: value for name, value in defaults.items() if value is not None}
        config = Config.from_layers(defaults, self.getOrDefault("settings"))
        model_name = get_model_class(self.getOrDefault("model")).name
        config.validate_for_models([model_name])
        trained = api.Model.train(
            create_spark_runtime(dataset.sparkSession), model_name, config, self.select_roles(dataset, *roles)
        )
        return self._copyValues(RecommenderModel(trained))


class RecommenderModel(Model, RecommenderParams, DefaultParamsReadable["RecommenderModel"], DefaultParamsWritable):
    """A fitted `Recommender`. Unlike those of ALS, its recommendations exclude seen items.

    Attributes:
        trained: The `recsys_spark.Model`, with all its methods.
    """

    trained: api.Model

    def __init__(self, trained: api.Model | None = None) -> None:
        super().__init__()
        if trained:
            self.trained = trained

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """Return each user's `numItems` best items, as an array column `recommendations`."""
        return self._nest_lists(self.trained.recommend(numItems), "user", "item")

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """Return the `numItems` best items of each user in `dataset`."""
        users = self.select_roles(dataset, "user").dropna()
        lists = self._create_empty_lists() if users.isEmpty() else self.trained.recommend(numItems, users=users)
        return self._nest_lists(lists, "user", "item")

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        """Return each item's `numUsers` best users, as an array column `recommendations`."""
        item_ids = self.trained.bundle.data.items.ids.to_pylist()
        return self._nest_lists(self.trained.audience(item_ids, numUsers), "item", "user")

    def recommendForItemSubset(self, dataset: DataFrame, numUsers: int) -> DataFrame:
        """Return the `numUsers` best users of each item in `dataset`."""
        items = self.select_roles(dataset, "item").dropna()
        lists = self._create_empty_lists() if items.isEmpty() else self.trained.audience(items, numUsers)
        return self._nest_lists(lists, "item", "user")

    def write(self) -> _ModelWriter:
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> _ModelReader:
        return _ModelReader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Add the predicted rating or, without ratings, the ranking score. The rows keep their order."""
        user_column, item_column, score_column, has_evidence_column, position_column = (
            f"{self.uid}_{index}" for index in range(5)
        )
        scores = self._score_pairs(self.select_roles(dataset, "user", "item").dropna())
        is_same_pair = [
            get_column(self.getUserCol()) == F.col(user_column),
            get_column(self.getItemCol()) == F.col(item_column),
        ]
        rows = dataset.withColumn(position_column, F.monotonically_increasing_id())
        rows = rows.join(
            scores.toDF(user_column, item_column, score_column, has_evidence_column), is_same_pair, how="left"
        )
        if self.getColdStartStrategy() == "drop":
            rows = rows.where(F.col(has_evidence_column))
        rows = rows.withColumn(self.getPredictionCol(), F.col(score_column).cast("float")).orderBy(position_column)
        return rows.drop(user_column, item_column, score_column, has_evidence_column, position_column)

    def _score_pairs(self, pairs: DataFrame) -> DataFrame:
        """Return the user, the item, the score and whether the model has evidence, for each distinct pair."""
        if pairs.isEmpty():
            return pairs.select("user", "item", F.lit(0.0), F.lit(False))
        if "rating" in self.trained.bundle.models:
            return self.trained.predict(pairs).select("user", "item", "prediction", F.col("source") != "fallback")
        scores = self.trained.score(pairs)
        return scores.select("user", "item", F.coalesce("score", F.lit(0.0)), F.col("score").isNotNull())

    def _create_empty_lists(self) -> DataFrame:
        first_user = self.trained.bundle.data.users.ids[:1].to_pylist()
        return self.trained.recommend(1, users=first_user).limit(0)

    def _nest_lists(self, lists: DataFrame, key_role: str, entry_role: str) -> DataFrame:
        """Return one row for each `key_role` id, with its ranked `entry_role` ids and scores, in the schema of ALS."""
        entry_id = F.col(entry_role).alias(self.getOrDefault(f"{entry_role}Col"))
        entry = F.struct(entry_id, F.col("score").cast("float").alias("rating"))
        ranked_entries = F.sort_array(F.collect_list(F.struct("rank", entry.alias("entry"))))
        key = F.col(key_role).alias(self.getOrDefault(f"{key_role}Col"))
        return lists.groupBy(key).agg(ranked_entries["entry"].alias("recommendations"))


class _ModelWriter(DefaultParamsWriter):
    instance: RecommenderModel

    def save(self, path: str) -> None:
        """Replace a saved model only once the new one is complete. `MLWriter.save` would delete it first."""
        directory = create_spark_runtime(self.sparkSession).open_path(path)
        if not self.shouldOverwrite or manifest.read_manifest(directory / "model") is None:
            return super().save(path)
        staging = directory / f"staging-{uuid.uuid4().hex}"
        try:
            super().saveImpl(str(staging))
            self.instance.trained.save(str(directory / "model"), overwrite=True)
            (directory / "metadata").delete()
            (staging / "metadata").rename_to(directory / "metadata")
        finally:
            staging.delete()

    def saveImpl(self, path: str) -> None:
        super().saveImpl(path)
        self.instance.trained.save(f"{path}/model")


class _ModelReader(DefaultParamsReader[RecommenderModel]):
    def load(self, path: str) -> RecommenderModel:
        """Read all blocks now, since overwriting a `PipelineModel` deletes its directory before it saves its stages."""
        model = super().load(path)
        model.trained = api.load(self.sparkSession, f"{path}/model")
        model.trained.bundle = model.trained.bundle.map_blocks(lambda blocks: blocks.checkpoint())
        return model
