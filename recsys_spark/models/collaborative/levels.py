"""Discretization of ratings into levels, for the models that count them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import filter_rated
from recsys_spark.kernels.block import Array, Block, divide_or_zero

LEVEL_COUNT = 5


@dataclass(frozen=True)
class RatingLevels:
    """`count` equally spaced levels from `low` to `high`. Implicit feedback has one level."""

    count: int
    low: float
    high: float

    @classmethod
    def from_dataset(cls, data: Dataset, with_ratings: bool) -> RatingLevels:
        return cls(LEVEL_COUNT if with_ratings else 1, *data.feedback.scale)

    def __call__(self, histories: Block) -> Block:
        """Return the entries of `histories` that have a level, with `level`, a `value` of 1 and any `rating`."""
        if self.count == 1:
            histories = histories.filter_entries(histories.entry_values["weight"] > 0)
            return histories.with_entry_values(value=np.ones(len(histories.cols), np.float32), level=histories.cols * 0)
        rated = filter_rated(histories)
        scale_fractions = (rated.entry_values["rating"] - self.low) / ((self.high - self.low) or 1)
        levels = np.rint(scale_fractions * (self.count - 1)).astype(np.int32)
        return rated.with_entry_values(
            value=np.ones(len(levels), np.float32), level=levels, rating=rated.entry_values["rating"]
        )

    def encode_states(self, histories: Block) -> Block:
        """Return `histories` one-hot encoded, with one column for each level of each item."""
        discretized = self(histories)
        return Block(
            discretized.rows,
            discretized.indptr,
            discretized.cols * self.count + discretized.entry_values["level"],
            discretized.entry_values,
        )

    def compute_mean_ratings(self, data: Dataset) -> Array:
        """Return the mean rating of `data` within each level."""

        def sum_by_level(histories: Block) -> Array:
            entry_values = self(histories).entry_values
            return np.array(
                [np.bincount(entry_values["level"], values, self.count) for values in (entry_values["rating"], None)]
            )

        return divide_or_zero(*data.histories.reduce(sum_by_level))
