"""The matrices of sessions × items and users × items, whose Gram matrices count weighted co-occurrences.

An entry is strength / √(√(items in its row) · (1 + age / AGE_SCALE)), so long sessions and old events count less.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.weighting import compute_event_amounts
from recsys_spark.dataset.sessions import split_into_sessions
from recsys_spark.dataset.timeline import DAY
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.models.relations.search import Signal

AGE_SCALE = 120.0  # days
LENGTH_POWER = 0.25
MAX_SESSION_ITEMS = 500  # A longer session is sampled, since its pair count is quadratic.


@dataclass(frozen=True)
class Occurrences:
    data: Dataset
    blocks: Blocks[Block]  # sessions or users × items
    row_count: int

    @classmethod
    def from_histories(cls, data: Dataset) -> Occurrences:
        def weight_histories(histories: Block) -> Block:
            liked = histories.filter_entries(histories.entry_values["weight"] > 0)
            strengths = np.minimum(liked.entry_values["weight"], 1)
            return _discount_entries(liked, strengths, liked.entry_values.get("age", np.float32(0)))

        return cls(data, data.sample_long_histories().map(weight_histories).cache(), len(data.users))

    @classmethod
    def from_sessions(cls, data: Dataset, full_amount: float) -> Occurrences:
        """An event has the strength 1 if its amount is at least `full_amount`, and proportionally less below."""
        feedback = data.feedback
        has_durations = data.has_durations
        seed = data.settings.seed
        events = data.get_events()

        def count_sessions(block: Block) -> tuple[int, int]:
            return int(block.rows[0]), len(split_into_sessions(block, has_durations))

        first_users, counts = np.array(events.map(count_sessions).collect_values()).T
        first_sessions = dict(zip(first_users.tolist(), (counts.cumsum() - counts).tolist(), strict=True))

        def build_sessions(block: Block) -> Block:
            strengths = np.minimum(compute_event_amounts(feedback, block) / full_amount, 1)
            sessions = split_into_sessions(
                block.with_entry_values(**block.entry_values, value=strengths), has_durations
            )
            sessions = replace(sessions, rows=sessions.rows + np.int32(first_sessions[int(block.rows[0])]))
            sessions = sessions.filter_entries(sessions.entry_values["value"] > 0).sort_columns()
            pairs, repeats = sessions.group_duplicates()
            ages = np.zeros(len(pairs.cols))
            if feedback.reference_time is not None:
                ages = np.maximum(feedback.reference_time - repeats.compute_row_maxima(repeats.entry_values["time"]), 0)
            weighted = _discount_entries(pairs, repeats.compute_row_maxima(repeats.entry_values["value"]), ages / DAY)
            draws = hash_uniform(seed, pairs.repeat_per_entry(pairs.rows), pairs.cols, RandomStream.LONG_HISTORY_SAMPLE)
            return weighted.filter_entries(draws * pairs.repeat_per_entry(pairs.lengths) < MAX_SESSION_ITEMS)

        return cls(data, events.map(build_sessions).cache(), int(counts.sum()))

    def count_items(self) -> Array:
        """Return n(i), the weighted number of rows that have each item."""
        item_count = len(self.data.items)
        return self.blocks.reduce(lambda block: block.sum_by_column(item_count, block.entry_values["value"] ** 2))

    def to_signal(self, query_factors: Array, neighbor_factors: Array) -> Signal:
        """Return the signal c(i,j) · query_factors[i] · neighbor_factors[j], for the co-occurrence count c."""
        shared = self.blocks.map(lambda block: block.filter_entries(block.repeat_per_entry(block.lengths > 1)))
        by_item = shared.transpose_to(self.data.get_layout("items")).cache()
        left = by_item.map(lambda block: scale_rows(block, query_factors))
        return Signal(left, by_item.map(lambda block: scale_rows(block, neighbor_factors)), self.row_count)


def scale_rows(block: Block, factors: Array) -> Block:
    """Multiply the `value` of each row of `block`, or else ones, by its element of `factors`."""
    return block.to_vectors(block.entry_values.get("value", 1) * block.repeat_per_entry(factors[block.rows]))


def _discount_entries(pairs: Block, strengths: Array, ages: Array | np.float32) -> Block:
    return pairs.to_vectors(strengths / np.sqrt(1 + ages / AGE_SCALE)).discount_by_length(LENGTH_POWER)
