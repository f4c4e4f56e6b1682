"""Per-item interaction statistics as of a reference time, for popularity and trend features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from recsys_spark.dataset.events import compute_time_decay
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.statistics import pad_with_zeros
from recsys_spark.dataset.timeline import DAY
from recsys_spark.dataset.visits import aggregate_visits
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block

HALF_LIVES = (1.0, 3.0, 7.0, 14.0, 60.0, 360.0)  # days


@dataclass(frozen=True, eq=False)
class ItemActivity:
    """A snapshot of each item's visits. The last axis of every array is the item index."""

    reference_time: float
    half_lives: list[float]
    user_counts: Array  # distinct users
    visit_counts: Array
    total_weights: Array  # the sum of the visit weights
    decayed_weights: Array  # half-lives × items: the same sum with time decay
    event_type_counts: Array  # event types × items
    first_times: Array  # the time of the first visit, or +inf without visits
    last_times: Array  # the time of the last visit, or -inf without visits

    @classmethod
    def from_events(
        cls, events: Blocks[Block], feedback: Feedback, item_count: int, now: float, half_lives: Sequence[float]
    ) -> ItemActivity:
        """Return the activity of all `events` as of the time `now`, with time decay for each of `half_lives`."""
        return cls.compute_snapshots(events, feedback, item_count, now, half_lives, [np.inf])[0]

    @classmethod
    def compute_snapshots(
        cls,
        events: Blocks[Block],
        feedback: Feedback,
        item_count: int,
        now: float,
        half_lives: Sequence[float],
        end_times: Sequence[float],
    ) -> list[ItemActivity]:
        """Return the activity before each of the ascending `end_times`, as of that time or `now` if that is earlier."""
        half_lives = list(half_lives) if feedback.has_timestamps else []

        def summarize_interval(events: Block, visits: Block, reference_time: float) -> ItemActivity:
            weights = visits.entry_values["weight"]
            times = visits.entry_values["time"]
            ages = (np.maximum(reference_time - times, 0) / DAY).astype(np.float32)
            decayed_weights = [
                visits.sum_by_column(item_count, weights * compute_time_decay(ages, half_life))
                for half_life in half_lives
            ]
            event_type_counts = [
                events.sum_by_column(item_count, events.entry_values["type"] == type_index)
                for type_index in range(len(feedback.event_weights))
            ]
            first_times = np.full(item_count, np.inf)
            last_times = np.full(item_count, -np.inf)
            np.minimum.at(first_times, visits.cols, times)
            np.maximum.at(last_times, visits.cols, times)
            return cls(
                reference_time=reference_time,
                half_lives=half_lives,
                user_counts=visits.sum_by_column(item_count, visits.entry_values["is_first"]),
                visit_counts=visits.sum_by_column(item_count),
                total_weights=visits.sum_by_column(item_count, weights),
                decayed_weights=np.reshape(decayed_weights, (-1, item_count)),
                event_type_counts=np.reshape(event_type_counts, (-1, item_count)),
                first_times=first_times,
                last_times=last_times,
            )

        def summarize_block(events: Block) -> tuple[ItemActivity, ...]:
            visits = aggregate_visits(events, feedback)
            _, visits_by_pair = visits.group_duplicates()
            visits = visits.with_entry_values(**visits.entry_values, is_first=visits_by_pair.indices_in_row == 0)
            return tuple(
                summarize_interval(
                    _select_interval(events, start, end), _select_interval(visits, start, end), min(end, now)
                )
                for start, end in pairwise([-np.inf, *end_times])
            )

        return list(accumulate(events.reduce(summarize_block)))

    def __add__(self, other: ItemActivity) -> ItemActivity:
        """Return the combined activity as of the later reference time."""
        reference_time = max(self.reference_time, other.reference_time)
        return replace(
            self,
            reference_time=reference_time,
            user_counts=self.user_counts + other.user_counts,
            visit_counts=self.visit_counts + other.visit_counts,
            total_weights=self.total_weights + other.total_weights,
            decayed_weights=self._decay_weights_to(reference_time) + other._decay_weights_to(reference_time),
            event_type_counts=self.event_type_counts + other.event_type_counts,
            first_times=np.minimum(self.first_times, other.first_times),
            last_times=np.maximum(self.last_times, other.last_times),
        )

    def without_user_counts(self) -> ItemActivity:
        """Return a copy with zero user and visit counts, for guests: they add weight, but their number is unknown."""
        return replace(self, user_counts=0 * self.user_counts, visit_counts=0 * self.visit_counts)

    def pad_items(self, item_count: int) -> ItemActivity:
        """Return the activity extended to `item_count` items. The added items have no visits."""
        added_count = item_count - len(self.user_counts)
        if not added_count:
            return self
        return replace(
            self,
            user_counts=pad_with_zeros(self.user_counts, item_count),
            visit_counts=pad_with_zeros(self.visit_counts, item_count),
            total_weights=pad_with_zeros(self.total_weights, item_count),
            decayed_weights=pad_with_zeros(self.decayed_weights.T, item_count).T,
            event_type_counts=pad_with_zeros(self.event_type_counts.T, item_count).T,
            first_times=np.append(self.first_times, [np.inf] * added_count),
            last_times=np.append(self.last_times, [-np.inf] * added_count),
        )

    def get_popularity(self, half_life: float | None) -> Array:
        """Return each item's summed visit weight. `half_life` is one of `half_lives`, or None for no time decay."""
        weights = self.decayed_weights[self.half_lives.index(half_life)] if half_life else self.total_weights
        return weights.astype(np.float32)

    def compute_lift(self, half_life: float) -> Array:
        """Return the log ratio of each item's time-decayed weight to what its all-time share predicts.

        It is positive for an item in season, and negative out of season. One average visit smooths both terms.
        """
        observed = self.get_popularity(half_life)
        expected = observed.sum() * self.total_weights / max(self.total_weights.sum(), 1e-30)
        smoothing = self.total_weights.sum() / max(self.visit_counts.sum(), 1) or 1.0
        return np.log((observed + smoothing) / (expected + smoothing))

    def _decay_weights_to(self, reference_time: float) -> Array:
        """Return `decayed_weights` as of a later `reference_time`."""
        exponents = (self.reference_time - reference_time) / DAY / np.array(self.half_lives)
        return self.decayed_weights * np.exp2(exponents)[:, None]


def _select_interval(events: Block, start: float, end: float) -> Block:
    """Return the events with `start` <= time < `end`, or all events if they have no timestamps."""
    if "time" not in events.entry_values:
        return events
    times = events.entry_values["time"]
    return events.filter_entries((times >= start) & (times < end))
