"""Per-user ridge regression of w (or e) on the item embeddings x, over all rated items.

score(u,i) = (Σ w(u,j)·x(j)) · (XᵀX + λ·I)⁻¹ · x(i)
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from typing_extensions import Self

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin, map_with_referenced_rows
from recsys_spark.errors import DataError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.factors import compute_row_dots, multiply_dense
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm, Explainer
from recsys_spark.models.base import FitContext, ScoringContext
from recsys_spark.settings import ModelSettings, PositiveFloat, Side, define_setting


class EmbeddingSettings(ModelSettings):
    penalty: PositiveFloat = define_setting(3.0, "The L2 regularization λ, for unit vectors.")

    ranges = {"penalty": (0.1, 300.0)}

    def estimate_row_bytes(self, side: Side) -> int:
        return 4096


class Embedding(Algorithm[EmbeddingSettings]):
    """Content-based ridge regression on item embeddings, from a column of vectors or from `encoder`."""

    name = "embedding"
    Settings = EmbeddingSettings
    item_feature_kinds = ("vectors",)

    inverse: Array

    @classmethod
    def fit(cls, task: FitContext[EmbeddingSettings]) -> Self:
        is_rated = task.data.stats.item_counts > 0

        def compute_gram(block: Block) -> Array:
            rated = block.row_values["vector"][is_rated[block.rows]].astype(float)
            return rated.T @ rated

        gram = _require_item_vectors(task.data).reduce(compute_gram)
        return cls(
            task=task,
            inverse=np.linalg.inv(gram + task.settings.penalty * np.eye(len(gram))).astype(np.float32),
        )

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        inverse = self.inverse

        def compute_profiles(items: Block, targets: Block) -> Block:
            reindexed = replace(targets, cols=items.find_rows(targets.cols).astype(np.int32))
            return Block.of_rows(
                targets.rows,
                vector=multiply_dense(reindexed, targets.entry_values["value"], items.row_values["vector"]) @ inverse,
            )

        return map_with_referenced_rows(self.item_side(), compute_profiles, super().user_side(users))

    def item_side(self) -> Blocks[Block]:
        return _require_item_vectors(self.data)

    def scorer(self) -> Scorer:
        return DenseScorer(scale=self.score_bounds)

    def build_explainer(self, context: ScoringContext) -> Explainer:
        """Return an explainer that decomposes a score by the items of the history."""
        join = self.get_join(context)
        inverse = self.inverse

        def attach_vectors(items: Block, targets: Block, left: Block) -> Block:
            weighted = (
                items.row_values["vector"][items.find_rows(targets.cols)] * targets.entry_values["value"][:, None]
            )
            return targets.with_entry_values(vector=weighted).with_row_values(**left.row_values)

        def compute_contributions(users: Block, items: Block, item_indices: Array) -> Block:
            projections = users.repeat_per_entry(items.row_values["vector"][item_indices] @ inverse.T)
            return users.to_vectors(compute_row_dots(users.entry_values["vector"], projections))

        return (
            map_with_referenced_rows(self.item_side(), attach_vectors, super().user_side(context.users), join.left),
            join.right,
            compute_contributions,
        )

    def build_similarity_join(self, side: Side) -> BlockJoin:
        return (
            BlockJoin(self.item_side(), self.item_side(), DenseScorer())
            if side == "items"
            else super().build_similarity_join(side)
        )


def _require_item_vectors(data: Dataset) -> Blocks[Block]:
    if data.item_features.vectors is None:
        raise DataError(
            f"This model needs item vectors. Give {format_flag('items')} with a column of vectors, or set encoder."
        )
    return data.item_features.vectors
