"""Centering ratings on the user mean, the item mean or the baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from recsys_spark.dataset.baseline import Baseline
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import filter_rated
from recsys_spark.kernels.block import Array, Block

Center = Literal["nothing", "users", "items", "baseline"]


@dataclass(frozen=True)
class Centering:
    """Subtracts a mean or the baseline from ratings. Adding the user offset and the item offset reverses it."""

    center: Center
    baseline: Baseline
    item_means: Array

    @classmethod
    def from_dataset(cls, data: Dataset, center: Center) -> Centering:
        """Return the centering on `center`, with the statistics of `data`."""
        return cls(center, data.stats.baseline, data.stats.item_means)

    def compute_user_offsets(self, histories: Block) -> Array:
        """Return the offset of each row of `histories`. The mean of a user without ratings is the global mean."""
        if self.center == "users":
            rated = filter_rated(histories)
            user_means = rated.compute_row_means(rated.entry_values["rating"])
            return np.where(rated.lengths > 0, user_means, self.baseline.mean)
        return self.baseline.compute_user_offsets(histories) if self.center == "baseline" else np.zeros(len(histories))

    @property
    def item_offsets(self) -> Array:
        if self.center == "items":
            return self.item_means
        return self.baseline.item_biases if self.center == "baseline" else np.zeros(len(self.item_means))

    def __call__(self, histories: Block) -> Block:
        """Return the centered ratings of `histories` as sparse vectors, without the unrated entries."""
        histories = filter_rated(histories)
        offsets = histories.repeat_per_entry(self.compute_user_offsets(histories)) + self.item_offsets[histories.cols]
        return histories.to_vectors(histories.entry_values["rating"] - offsets)
