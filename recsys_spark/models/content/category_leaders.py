"""The best sellers of the categories that a user looked at last. It is a member of ensembles only.

score = Σ (1 + steps back)^−1 · √(the item's share of its category's recent popularity), over the history's categories
"""

from __future__ import annotations

from functools import partial

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.dataset.events import compute_time_decay
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.visits import apply_position_decay
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.profiles import sum_weighted_vectors
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import Reason, Reasons, ScoringContext
from recsys_spark.models.relations.taxonomy import get_finest_matrix, keep_popular_items, list_category_matrices
from recsys_spark.settings import ModelSettings

HALF_LIFE = 14.0  # days
MAX_CATEGORY_ITEMS = 300


class CategoryLeaders(Algorithm[ModelSettings]):
    """The best sellers of the categories in a user's latest events."""

    name = "category-leaders"

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        categories = self._get_categories()
        items = users.get_events().map(partial(apply_position_decay, self.data.feedback, 1.0))
        if self.task.predicts_ratings:  # The model has no evidence about ratings.
            items = items.map(lambda block: block.take_first_entries(0))
        return items.map(lambda block: sum_weighted_vectors(block, categories).sort_columns())

    def item_side(self) -> Blocks[Block]:
        data = self.data
        item_count = len(data.items)

        def sum_recent_weights(histories: Block) -> Array:
            decay = compute_time_decay(histories.entry_values.get("age", np.zeros(len(histories.cols))), HALF_LIFE)
            return histories.sum_by_column(item_count, np.maximum(histories.entry_values["weight"], 0) * decay)

        popularity = data.histories.reduce(sum_recent_weights)
        categories = self._get_categories()
        weights = categories.repeat_per_entry(popularity)
        shares = divide_or_zero(weights, categories.sum_by_column(categories.width, weights)[categories.cols])
        leaders = categories.to_vectors(np.sqrt(shares)).filter_entries(shares > 0)
        return data.engine.scatter_block(
            keep_popular_items(leaders, popularity, MAX_CATEGORY_ITEMS), data.get_layout("items")
        )

    def get_centering(self) -> None:
        return None

    def explain_pairs(
        self, context: ScoringContext, pairs: Blocks[Block], max_reasons: int | None = None
    ) -> Blocks[Reasons]:
        def explain_block(scored: Block) -> Reasons:
            scores = scored.entry_values["value"].tolist()
            text = "popular in a category of the history"
            return [[] if np.isnan(score) else [Reason("popularity", text, score)] for score in scores]

        return self.score_pairs(context, pairs).map(explain_block)

    @cached
    def _get_categories(self) -> Block:
        """Return items × categories, which is empty for a catalog without categories."""
        matrices = list_category_matrices(self.data)
        categories = get_finest_matrix(matrices) if matrices else Block.of_rows(np.arange(len(self.data.items)))
        return categories.to_vectors(np.ones(len(categories.cols))).discount_by_length(1)
