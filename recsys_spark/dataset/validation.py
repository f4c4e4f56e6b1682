"""The validation set, which simulates serving: predict a user's next interactions from their earlier ones.

With timestamps, models are fitted on the events before a cutoff, and the time after it is divided into periods. An
example is a user at one time, with their events until then. Its targets are up to 30 days of a period (a window
example) or the user's next basket (a next-step example). Item features come from the latest snapshot before the
example, so nothing leaks from the future, and trends are about as recent as in a nightly run. Without timestamps, a
random tenth of the events is held out. With item content, a tenth of the items is held out entirely, for cold start.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import find_basket_starts
from recsys_spark.dataset.feedback.aggregation import aggregate_events
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.feedback.weighting import compute_gains
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.splits import HELD_OUT_SHARE, MIN_HELD_OUT_PAIRS, filter_events
from recsys_spark.dataset.timeline import DAY
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.ndcg import compute_ndcg

PERIOD_COUNT = 3
PERIOD_SHARE = 0.08  # of the events
MAX_HORIZON = 30 * DAY  # of a window example
MAX_SNAPSHOTS_PER_PERIOD = 8
MAX_SNAPSHOT_ROWS = 300_000  # snapshots × items
MAX_USERS = 6000
MAX_EXAMPLES = 6000  # of each kind
MAX_SAMPLE_FACTOR = 2.5  # on the users and the next-step examples of a log with short histories, which are cheap
SHORT_HISTORY_LENGTH = 15  # events; the factor is this over the mean length
TARGET_HELD_OUT_EVENTS = 30_000  # in a random split; with long histories, fewer users reach this count
STEPS_PER_USER = 30  # the limit on a user's expected count of next-step examples
MAX_HISTORY_LENGTH = 2000  # events of one user
MAX_TOTAL_EVENTS = 2_000_000  # in the histories of all examples of one kind
TIME_SAMPLE_SIZE = 100_000  # the events from which the cutoffs are estimated
LIST_LENGTH = 10
MIN_RETURNING_USERS = 20  # users with an event after the cutoff and an earlier one


@dataclass(frozen=True, eq=False)
class ValidationSet(Cacheable):
    """A training dataset, and examples with the interactions that models should predict."""

    training: Dataset
    users: UserBatch  # one row for each example
    targets: Block  # each example's held-out pairs, with the values of a history
    is_cold_item: Array  # whether each item is held out entirely
    snapshot_times: Array  # the time of each item snapshot; empty unless the split is by time
    snapshot_indices: Array  # the snapshot of each example
    window_count: int = 0  # of the leading examples, whose targets are a period's events

    def get_masks(self, cold: bool = False) -> Blocks[Mask]:
        """Return masks that apply the setting `seen`, and allow only cold-start items if `cold`, else only others."""
        return self._build_masks(cold)

    @cached
    def _build_masks(self, cold: bool) -> Blocks[Mask]:
        filter_seen = make_seen_filter(self.training.feedback, self.training.settings.seen)
        is_allowed = self.is_cold_item == cold
        if is_allowed.all():
            is_allowed = np.empty(0, bool)
        return self.users.histories.map(
            lambda histories: Mask(filter_seen(histories).with_entry_values(), allowed=is_allowed)
        ).cache()

    @cached
    def get_gains(self, cold: bool = False) -> Block:
        """Return the relevance, above 0 and up to 1, of the targets that `get_masks(cold)` allows."""
        gains = self.targets.to_vectors(compute_gains(self.training.feedback, self.targets))
        is_allowed = (self.is_cold_item[self.targets.cols] == cold) & ~self.find_seen_targets()
        return gains.filter_entries((gains.entry_values["value"] > 0) & is_allowed)

    @cached
    def find_seen_targets(self) -> Array:
        """Return whether the setting `seen` excludes each entry of `targets` from its list."""
        return self.get_masks().map(lambda mask: mask.excluded).collect().contains_entries(self.targets)

    def compute_repeat_share(self) -> float:
        """Return the share of the window examples' targets that the setting `seen` excludes."""
        is_seen = self.find_seen_targets()[: self.targets.indptr[self.window_count]]
        return float(is_seen.mean()) if len(is_seen) else 0.0

    def compute_ndcg(self, lists: Block, example_weights: Array | None = None) -> float:
        """Return the mean nDCG of the ranked `lists`, weighted by `example_weights`.

        Only examples with a relevant target count. Return 0 if there is none.
        """
        weights = (self.get_gains().lengths > 0) * (1.0 if example_weights is None else example_weights)
        return float(np.average(self.compute_example_ndcgs(lists), weights=weights)) if weights.any() else 0.0

    def compute_example_ndcgs(self, lists: Block) -> Array:
        """Return the nDCG of the ranked `lists` for each example, which is 0 without a list or a relevant target."""
        gains = self.get_gains()
        return compute_ndcg(lists.reindex_rows(gains.rows), gains, LIST_LENGTH)


@cached
def get_validation_set(data: Dataset) -> ValidationSet | None:
    """Split `data` by the setting `validation`, or at random if that fails. Return None if it has too few events."""
    if data.user_entry_counts.sum() * HELD_OUT_SHARE < MIN_HELD_OUT_PAIRS:
        return None
    draws = hash_uniform(data.settings.seed, np.arange(len(data.items)), RandomStream.COLD_START_ITEMS)
    is_cold_item = (draws < HELD_OUT_SHARE) & (data.stats.item_counts > 0) & data.has_content
    strategy = data.settings.validation if data.feedback.has_timestamps else "random"
    split = {"time": _split_by_time, "last": _hold_out_last_events}.get(strategy)
    validation = split(data, is_cold_item) if split else None
    return validation or _split_randomly(data, is_cold_item)


def _split_randomly(data: Dataset, is_cold_item: Array) -> ValidationSet | None:
    """Hold out a random `HELD_OUT_SHARE` of the events, and all events of the cold-start items."""
    seed = data.settings.seed
    allows_repeats = data.settings.seen != "all"

    def is_training_event(events: Block) -> Array:
        # If a seen item cannot be recommended again, all events of a pair get the same draw.
        event_key = events.indices_in_row if allows_repeats else RandomStream.HELD_OUT_PAIRS
        draws = hash_uniform(seed, events.repeat_per_entry(events.rows), events.cols, event_key)
        return (draws >= HELD_OUT_SHARE) & ~is_cold_item[events.cols]

    training = filter_events(data, is_training_event)
    held_out = data.get_events().map(lambda block: block.filter_entries(~is_training_event(block)))
    held_out_counts = np.concatenate(
        held_out.map(lambda block: block.sum_by_row(~is_cold_item[block.cols])).collect_values()
    )
    eligible_users = np.flatnonzero((held_out_counts > 0) & (training.stats.user_counts > 0))
    user_count = round(TARGET_HELD_OUT_EVENTS * len(eligible_users) / max(held_out_counts[eligible_users].sum(), 1))
    user_count = min(max(user_count, MAX_USERS // 3), MAX_USERS)
    return _build_validation(data, training, held_out, _sample_users(eligible_users, user_count, seed), is_cold_item)


def _split_by_time(data: Dataset, is_cold_item: Array) -> ValidationSet | None:
    """Hold out the last periods. Return None if there is no usable cutoff, or too few users return after it."""
    seed = data.settings.seed
    events = data.get_events()
    sampled_times = _sample_event_times(events, TIME_SAMPLE_SIZE / data.user_entry_counts.sum(), seed)
    cutoff_quantiles = 1 - PERIOD_SHARE * np.arange(1, PERIOD_COUNT + 1)
    cutoffs = np.unique(np.quantile(sampled_times, cutoff_quantiles, method="lower"))
    cutoffs = cutoffs[cutoffs > sampled_times.min()]
    if not len(cutoffs):
        return None

    def is_returning_user(block: Block) -> Array:
        """Return whether each user has an event from the first cutoff on that is not in their first basket."""
        times = block.entry_values["time"]
        first_times = block.repeat_per_entry(-block.compute_row_maxima(-times))
        return block.sum_by_row((times >= cutoffs[0]) & (times > first_times)) > 0

    returning_users = np.flatnonzero(np.concatenate(events.map(is_returning_user).collect_values()))
    sample_factor = np.clip(SHORT_HISTORY_LENGTH / data.user_entry_counts.mean(), 1, MAX_SAMPLE_FACTOR)
    user_indices = _sample_users(returning_users, int(sample_factor * MAX_USERS), seed)
    if len(user_indices) < min(MIN_RETURNING_USERS, max(len(data.users) / 2, 1)):
        return None
    user_events = events.map(
        lambda block: block.filter_rows(user_indices).take_last_entries(MAX_HISTORY_LENGTH)
    ).collect()

    window_examples = _build_window_examples(user_events, cutoffs)
    step_examples = _build_next_step_examples(user_events, cutoffs, data.settings.seen != "all", seed)
    step_examples = step_examples[~np.isin(_encode_ranges(step_examples), _encode_ranges(window_examples))]
    window_examples = _limit_examples(window_examples, user_events, MAX_EXAMPLES, seed)
    step_examples = _limit_examples(step_examples, user_events, int(sample_factor * MAX_EXAMPLES), seed)
    row_indices, starts, stops = np.concatenate([window_examples, step_examples]).T
    is_step_example = np.arange(len(row_indices)) >= len(window_examples)
    past_events = user_events.extract_ranges(user_events.indptr[row_indices], starts)
    target_events = user_events.extract_ranges(starts, stops)

    training = filter_events(
        data,
        lambda block: (block.entry_values["time"] < cutoffs[0]) & ~is_cold_item[block.cols],
        reference_time=float(cutoffs[0]),
    )
    if not training.pair_count:
        return None
    input_events = data.engine.scatter_block(
        past_events.filter_entries(~is_cold_item[past_events.cols]),
        data.partitioning.create_layout(past_events.lengths),
    )
    example_ids = Index(pa.array(past_events.rows))
    users = UserBatch.from_events(training, example_ids, user_events.rows[row_indices], input_events.cache())
    start_times = user_events.entry_values["time"][starts]
    period_starts = cutoffs[np.searchsorted(cutoffs, start_times, "right") - 1]
    reference_times = np.where(is_step_example, start_times, period_starts)
    snapshot_times = _choose_snapshot_times(sampled_times, cutoffs, len(data.items))
    return ValidationSet(
        training=training,
        users=replace(users, reference_time=reference_times),
        targets=aggregate_events(replace(data.feedback, half_life=None), target_events),
        is_cold_item=is_cold_item,
        snapshot_times=snapshot_times,
        snapshot_indices=np.searchsorted(snapshot_times, reference_times, "right") - 1,
        window_count=len(window_examples),
    )


def _sample_event_times(events: Blocks[Block], share: float, seed: int) -> Array:
    def sample_block(block: Block) -> Array:
        draws = hash_uniform(seed, block.repeat_per_entry(block.rows), block.indices_in_row)
        return block.entry_values["time"][draws < share]

    return np.concatenate(events.map(sample_block).collect_values())


def _choose_snapshot_times(event_times: Array, cutoffs: Array, item_count: int) -> Array:
    """Return `cutoffs` and further times that divide each period into equal counts of `event_times`."""
    snapshots_per_period = int(np.clip(MAX_SNAPSHOT_ROWS // (PERIOD_COUNT * item_count), 1, MAX_SNAPSHOTS_PER_PERIOD))
    later_shares = PERIOD_SHARE * np.arange(1, PERIOD_COUNT * snapshots_per_period) / snapshots_per_period
    times = np.union1d(cutoffs, np.quantile(event_times, 1 - later_shares, method="lower"))
    return times[times >= cutoffs[0]]


def _hold_out_last_events(data: Dataset, is_cold_item: Array) -> ValidationSet | None:
    """Hold out the last basket of a sample of users, whatever its time. Item features are as of the log's end."""

    def is_in_last_basket(events: Block) -> Array:
        times = events.entry_values["time"]
        return times == events.repeat_per_entry(events.compute_row_maxima(times))

    events = data.get_events()
    has_history = np.concatenate(
        events.map(lambda block: block.sum_by_row(~is_in_last_basket(block)) > 0).collect_values()
    )
    user_indices = _sample_users(np.flatnonzero(has_history), 2 * MAX_EXAMPLES, data.settings.seed)

    def is_held_out(events: Block) -> Array:
        return is_in_last_basket(events) & events.repeat_per_entry(np.isin(events.rows, user_indices))

    training = filter_events(data, lambda block: ~is_held_out(block) & ~is_cold_item[block.cols])
    held_out = events.map(lambda block: block.filter_entries(is_held_out(block)))
    return _build_validation(data, training, held_out, user_indices, is_cold_item)


def _build_validation(
    data: Dataset, training: Dataset, held_out: Blocks[Block], user_indices: Array, is_cold_item: Array
) -> ValidationSet | None:
    """Return one example for each of `user_indices`: predict their `held_out` events from their `training` history."""
    if not len(user_indices) or not training.pair_count:
        return None
    users = UserBatch.from_ids(training, Index(data.users.take_ids(user_indices)))
    targets = aggregate_events(data.feedback, held_out.collect_rows(user_indices))
    return ValidationSet(
        training=training,
        users=replace(users, may_repeat=data.settings.seen != "all" or data.feedback.has_ratings),
        targets=replace(targets, rows=np.arange(len(user_indices), dtype=np.int32)),
        is_cold_item=is_cold_item,
        snapshot_times=np.empty(0),
        snapshot_indices=np.zeros(len(user_indices), int),
    )


# Below, an example is an array row of three integers: the user's row in `events`, and the start and stop entry index of
# the target events.
def _build_window_examples(events: Block, cutoffs: Array) -> Array:
    """Return an example for each user and period with events both before it and in its first `MAX_HORIZON`."""

    def find_first_indices(time: float) -> Array:
        return events.indptr[:-1] + events.sum_by_row(events.entry_values["time"] < time).astype(np.int64)

    windows = [(start, min(end, start + MAX_HORIZON)) for start, end in pairwise([*cutoffs, np.inf])]
    all_rows = np.arange(len(events))
    examples = np.concatenate([np.stack([all_rows, *map(find_first_indices, window)], 1) for window in windows])
    row_indices, starts, stops = examples.T
    return examples[(events.indptr[row_indices] < starts) & (starts < stops)]


def _build_next_step_examples(events: Block, cutoffs: Array, allows_repeats: bool, seed: int) -> Array:
    """Return examples for the baskets from the first cutoff on, except a user's first, sampled to `STEPS_PER_USER`."""
    boundaries = find_basket_starts(events)
    starts, stops = boundaries[:-1], boundaries[1:]
    examples = np.stack([events.entry_row_indices[starts], starts, stops], 1)
    is_usable = (events.indices_in_row[starts] > 0) & (events.entry_values["time"][starts] >= cutoffs[0])
    if not allows_repeats:  # A basket without a new item has no target.
        first_occurrences = np.unique(
            events.entry_row_indices.astype(np.int64) * 2**32 + events.cols, return_index=True
        )[1]
        is_usable &= np.bincount(starts.searchsorted(first_occurrences, "right") - 1, minlength=len(starts)) > 0
    examples = examples[is_usable]
    row_indices = examples[:, 0]
    draws = hash_uniform(seed, np.arange(len(examples)), RandomStream.NEXT_STEP_EXAMPLES)
    return examples[draws * np.bincount(row_indices)[row_indices] < STEPS_PER_USER]


def _encode_ranges(examples: Array) -> Array:
    """Return each example's start and stop as one integer key."""
    return examples[:, 1] * 2**32 + examples[:, 2]


def _limit_examples(examples: Array, events: Block, count: int, seed: int) -> Array:
    """Return a seeded sample of `examples` within `count` and `MAX_TOTAL_EVENTS`, in the original order."""
    order = np.argsort(hash_uniform(seed, np.arange(len(examples)), RandomStream.VALIDATION_EXAMPLES))[:count]
    history_lengths = examples[order, 1] - events.indptr[examples[order, 0]]
    return examples[np.sort(order[np.cumsum(history_lengths) <= MAX_TOTAL_EVENTS])]


def _sample_users(user_indices: Array, count: int, seed: int) -> Array:
    """Return a seeded sample of up to `count` of `user_indices`, in ascending order."""
    order = np.argsort(hash_uniform(seed, user_indices, RandomStream.VALIDATION_USERS))
    return np.sort(user_indices[order[:count]])
