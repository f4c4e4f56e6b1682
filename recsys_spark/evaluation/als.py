"""Spark MLlib's ALS as an evaluation baseline. It is not a registered model, and cannot be saved."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from typing_extensions import Self

from recsys_spark import run_log
from recsys_spark.dataset.events import filter_rated
from recsys_spark.dataset.splits import HoldoutSplit, hold_out_random_pairs
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.frame_engine import FrameEngine
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext
from recsys_spark.runtime.sessions import create_spark_runtime
from recsys_spark.settings import ModelSettings, Side

RANK = 32
ITERATIONS = 10
HYPERPARAMETER_GRIDS = {  # the first entry is the default if there are too few interactions for a validation set
    "rating": [{"regParam": penalty} for penalty in (0.1, 0.05, 0.2)],
    "ranking": [{"regParam": 0.06, "alpha": alpha} for alpha in (10.0, 1.0, 40.0)],
}
SCHEMA = pa.schema([("user", pa.int32()), ("item", pa.int32()), ("rating", pa.float32())])


class MllibALS(Algorithm[ModelSettings]):
    """Explicit ALS on the ratings, and implicit ALS on the interaction weights for ranking."""

    name = "mllib-als"

    user_factors: Blocks[Block]
    item_factors: Blocks[Block]

    @classmethod
    def fit(cls, task: FitContext[ModelSettings]) -> Self:
        """Select hyperparameters by grid search on a random validation set, then train on all of `task.data`."""
        grid = HYPERPARAMETER_GRIDS[task.objective]
        split = hold_out_random_pairs(task.data)
        best_hyperparameters = grid[0]
        if split:
            best_hyperparameters = max(
                grid,
                key=lambda hyperparameters: cls._train(
                    replace(task, data=split.training), hyperparameters
                )._compute_validation_score(split),
            )
        description = ", ".join(f"{name}={value:g}" for name, value in best_hyperparameters.items())
        run_log.log.info("%s for %s: %s", cls.name, task.objective, description)
        return cls._train(task, best_hyperparameters)

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        """Return the stored latent factors of `users`. ALS has none for cold start users."""
        return users.gather_stored_rows(self.user_factors)

    def item_side(self) -> Blocks[Block]:
        return self.item_factors

    def get_centering(self) -> None:
        return None

    def scorer(self) -> Scorer:
        return DenseScorer()

    def _compute_validation_score(self, split: HoldoutSplit) -> float:
        """Return the DCG@10 on `split.held_out` for ranking, or else the negative sum of squared errors."""
        users = UserBatch.from_dataset(self.data)
        if self.objective == "ranking":
            lists = self.create_context(users).retrieve_top_k(10, users.histories.map(Mask))

            def compute_dcg(top_items: Block, held_out: Block) -> float:
                discounts = 1 / np.log2(top_items.indices_in_row + 2)
                return held_out.lookup_values(top_items, "weight", 0) @ discounts  # type: ignore[return-value]

            return lists.reduce(compute_dcg, split.held_out)
        scored = self.create_context(users).score_pairs(split.held_out)
        return -scored.reduce(
            lambda block: np.nansum(np.square(block.entry_values["value"] - block.entry_values["rating"]))
        )

    @classmethod
    def _train(cls, task: FitContext[ModelSettings], hyperparameters: dict[str, Any]) -> Self:
        from pyspark.ml.recommendation import ALS

        data = task.data
        is_explicit = task.objective == "rating"

        def to_record_batch(histories: Block) -> pa.RecordBatch:
            block = filter_rated(histories) if is_explicit else histories
            return pa.record_batch(
                [
                    block.repeat_per_entry(block.rows),
                    block.cols,
                    block.entry_values["rating" if is_explicit else "weight"],
                ],
                schema=SCHEMA,
            )

        def to_factor_blocks(factors: DataFrame, side: Side) -> Blocks[Block]:
            table: Any = factors.orderBy("id").toPandas()
            all_factors = Block.of_rows(table["id"].to_numpy(), vector=np.array(table["features"].tolist(), np.float32))
            return data.engine.scatter_block(all_factors, data.get_layout(side))

        als = ALS(
            rank=RANK, maxIter=ITERATIONS, implicitPrefs=not is_explicit, seed=data.settings.seed, **hyperparameters
        )
        engine = (
            data.engine if isinstance(data.engine, FrameEngine) else create_spark_runtime(SparkSession.active()).engine
        )
        model = als.fit(engine.to_frame(data.histories, to_record_batch, SCHEMA))
        return cls(
            task=task,
            user_factors=to_factor_blocks(model.userFactors, "users"),
            item_factors=to_factor_blocks(model.itemFactors, "items"),
        )
