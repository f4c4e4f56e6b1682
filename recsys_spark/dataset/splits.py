"""Holdout splits of a dataset. A split filters the interactions, and recomputes the statistics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.aggregation import aggregate_events
from recsys_spark.dataset.statistics import Statistics
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform, hash_uniform_per_entry

HELD_OUT_SHARE = 0.1  # of the pairs
MIN_HELD_OUT_PAIRS = 50
MAX_HELD_OUT_PAIRS = 300_000
HELD_OUT_ITEM_SHARE = 0.15
MIN_HELD_OUT_ITEMS = 10


@dataclass(frozen=True)
class HoldoutSplit:
    """A training dataset and the pairs that were held out of it."""

    training: Dataset
    held_out: Blocks[Block]
    held_out_count: int  # of held-out pairs

    @property
    def ratio(self) -> float:
        """The number of training pairs per held-out pair."""
        return self.training.pair_count / max(self.held_out_count, 1)


@cached
def hold_out_random_pairs(data: Dataset) -> HoldoutSplit | None:
    """Hold out a seeded random sample of the pairs. Return None if fewer than `MIN_HELD_OUT_PAIRS` are expected."""
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT_PAIRS / data.pair_count)
    seed = data.settings.seed + data.split_depth
    if share * data.pair_count < MIN_HELD_OUT_PAIRS:
        return None
    return split_pairs(data, lambda block: hash_uniform_per_entry(seed, block) < share)


@cached
def hold_out_random_items(data: Dataset) -> HoldoutSplit | None:
    """Hold out all pairs of a seeded sample of items, to simulate cold start. Return None if it is too small."""
    draws = hash_uniform(data.settings.seed, np.arange(len(data.items)), RandomStream.HELD_OUT_ITEMS)
    is_held_out_item = draws < HELD_OUT_ITEM_SHARE
    pair_counts = data.stats.item_counts[is_held_out_item]
    if np.count_nonzero(pair_counts) < MIN_HELD_OUT_ITEMS or pair_counts.sum() < MIN_HELD_OUT_PAIRS:
        return None
    return split_pairs(data, lambda block: is_held_out_item[block.cols])


def split_pairs(data: Dataset, is_held_out: Callable[[Block], Array]) -> HoldoutSplit:
    """Hold out the history entries that `is_held_out` marks. The training set is for fits that do not read events."""
    training_histories = data.histories.map(lambda block: block.filter_entries(~is_held_out(block)))
    training = _replace_interactions(data, None, training_histories)
    held_out = data.histories.map(lambda block: block.filter_entries(is_held_out(block))).cache()
    return HoldoutSplit(training, held_out, data.pair_count - training.pair_count)


def filter_events(data: Dataset, is_kept: Callable[[Block], Array], reference_time: float | None = None) -> Dataset:
    """Return the dataset of only the events that `is_kept` marks. Pass `reference_time` if it ends earlier."""
    if data.events is None and not data.feedback.has_timestamps:
        return _replace_interactions(data, None, data.histories.map(lambda block: block.filter_entries(is_kept(block))))
    events = data.get_events().map(lambda block: block.filter_entries(is_kept(block))).cache()
    if reference_time:
        data = replace(data, feedback=replace(data.feedback, reference_time=reference_time))
    return _replace_interactions(data, events, events.map(partial(aggregate_events, data.feedback)))


def _replace_interactions(data: Dataset, events: Blocks[Block] | None, histories: Blocks[Block]) -> Dataset:
    stats = Statistics.from_histories(histories.cache(), len(data.items), data.feedback.has_ratings)
    return replace(data, events=events, histories=histories, stats=stats, split_depth=data.split_depth + 1)
