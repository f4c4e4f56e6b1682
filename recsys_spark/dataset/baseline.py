"""The damped baseline predictor, which every rating model starts from."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.dataset.events import filter_rated
from recsys_spark.kernels.block import Array, Block

# Each bias is shrunk toward zero as if by this many additional ratings.
USER_DAMPING = 5.0
ITEM_DAMPING = 5.0


@dataclass(frozen=True)
class Baseline:
    """b(u,i) = μ + b(u) + b(i). The user bias is computed from the history, so new users have one too."""

    mean: float
    item_biases: Array

    def compute_user_offsets(self, histories: Block) -> Array:
        """Return μ + b(u) for each row of `histories`."""
        histories = filter_rated(histories)
        residuals = histories.entry_values["rating"] - self.item_biases[histories.cols] - np.float32(self.mean)
        return (self.mean + histories.compute_row_means(residuals, USER_DAMPING)).astype(np.float32)

    def pad_items(self, item_count: int) -> "Baseline":
        """Return the baseline extended to `item_count` items. The added items have zero bias."""
        if item_count == len(self.item_biases):
            return self
        return Baseline(self.mean, np.pad(self.item_biases, (0, item_count - len(self.item_biases))))

    def sum_item_residuals(self, histories: Block) -> Array:
        """Return Σ (r(u,i) − μ − b(u)) for each item, over the ratings in `histories`."""
        histories = filter_rated(histories)
        residuals = histories.entry_values["rating"] - histories.repeat_per_entry(self.compute_user_offsets(histories))
        return histories.sum_by_column(len(self.item_biases), residuals)

    def predict(self, histories: Block, pairs: Block) -> Array:
        """Return b(u,i) for each entry of `pairs`, which has the same rows as `histories`."""
        return pairs.repeat_per_entry(self.compute_user_offsets(histories)) + self.item_biases[pairs.cols]
