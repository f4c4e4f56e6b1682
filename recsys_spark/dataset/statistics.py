"""Per-user and per-item statistics of the histories. They are held on the driver."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.baseline import ITEM_DAMPING, Baseline
from recsys_spark.dataset.events import filter_rated
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, divide_or_zero

BIAS_ITERATIONS = 3  # of alternating updates to the user and item biases


@dataclass(frozen=True, eq=False)
class Statistics(Cacheable):
    user_counts: Array  # pairs per user
    item_counts: Array  # pairs per item
    rater_counts: Array  # pairs per item, without those that have events but no rating
    popularity: Array  # each item's summed weight
    mean: float  # the global mean rating
    item_means: Array  # the global mean for an item without ratings
    item_biases: Array

    @classmethod
    def from_histories(cls, histories: Blocks[Block], item_count: int, has_ratings: bool) -> Statistics:
        """Compute the statistics of `histories` over `item_count` items. Fit the item biases if `has_ratings`."""

        def sum_block(block: Block) -> tuple[list[Block], tuple[Array, ...]]:
            rated = filter_rated(block) if has_ratings else block
            item_sums = (
                block.sum_by_column(item_count),
                block.sum_by_column(item_count, block.entry_values["weight"]),
                rated.sum_by_column(item_count),
                rated.sum_by_column(item_count, rated.entry_values.get("rating")),
            )
            return [Block.of_rows(block.rows, count=block.lengths)], item_sums

        user_blocks, (pair_counts, weight_sums, rater_counts, rating_sums) = histories.reduce_unordered(sum_block)
        mean = float(np.float32(rating_sums.sum() / max(rater_counts.sum(), 1)))
        damped_counts = rater_counts + ITEM_DAMPING
        item_biases = ((rating_sums - rater_counts * mean) / damped_counts).astype(np.float32)
        for _ in range(BIAS_ITERATIONS if has_ratings else 0):
            residual_sums = histories.reduce_unordered(Baseline(mean, item_biases).sum_item_residuals)
            item_biases = (residual_sums / damped_counts).astype(np.float32)
        return cls(
            user_counts=Block.stack_rows(user_blocks).row_values["count"],
            item_counts=pair_counts.astype(np.int64),
            rater_counts=rater_counts.astype(np.int64),
            popularity=np.maximum(weight_sums, 0).astype(np.float32),
            mean=mean,
            item_means=np.where(rater_counts > 0, divide_or_zero(rating_sums, rater_counts), mean),
            item_biases=item_biases,
        )

    @property
    def baseline(self) -> Baseline:
        return Baseline(self.mean, self.item_biases)

    @property
    @cached
    def pair_count(self) -> int:
        return int(self.item_counts.sum())

    def pad_items(self, item_count: int) -> Statistics:
        """Return the statistics extended to `item_count` items. The added items have no interactions."""
        return replace(
            self,
            item_counts=pad_with_zeros(self.item_counts, item_count),
            rater_counts=pad_with_zeros(self.rater_counts, item_count),
            popularity=pad_with_zeros(self.popularity, item_count),
            item_means=np.append(self.item_means, np.full(item_count - len(self.item_means), self.mean)),
            item_biases=pad_with_zeros(self.item_biases, item_count),
        )


def pad_with_zeros(values: Array, row_count: int) -> Array:
    """Return `values` with its first axis extended to `row_count` with zeros."""
    added_count = row_count - len(values)
    return np.pad(values, [(0, added_count)] + [(0, 0)] * (values.ndim - 1)) if added_count else values
