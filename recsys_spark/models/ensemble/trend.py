"""Item activity over time, and the half-life under which popularity predicts the validation set best."""

from collections.abc import Sequence

import numpy as np

from recsys_spark.dataset.activity import HALF_LIVES, ItemActivity
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.validation import LIST_LENGTH, ValidationSet
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.models.ensemble.snapshots import ItemSnapshots

MIN_DECAY_GAIN = 1.03  # the ratio of nDCG by which time decay must beat popularity without it


def compute_activity(data: Dataset, half_lives: Sequence[float]) -> ItemActivity:
    """Return the activity of users and guests together, as of the end of the log."""
    return _compute_activities(data, half_lives, [np.inf], np.ones(len(data.items), bool))[0]


def compute_validation_activities(
    data: Dataset, validation: ValidationSet, half_lives: Sequence[float]
) -> list[ItemActivity]:
    """Return the activity as of each snapshot of `validation`, without its cold-start items."""
    if not len(validation.snapshot_times):
        return [compute_activity(validation.training, half_lives)]
    return _compute_activities(data, half_lives, validation.snapshot_times.tolist(), ~validation.is_cold_item)


def select_half_life(validation: ValidationSet, activities: Sequence[ItemActivity], end_time: float) -> float | None:
    """Return the half-life with the best popularity lists, or None for no decay.

    Each day until `end_time` weighs the same, since lists are made every day. By events, a busy season would decide.
    """
    indices = validation.snapshot_indices
    durations = np.diff(validation.snapshot_times, append=max(end_time, validation.snapshot_times[-1] + 1))
    example_weights = durations[indices] / np.bincount(indices)[indices]

    def compute_ndcg(half_life: float | None) -> float:
        snapshots = ItemSnapshots.from_activities(activities, half_life, indices)
        lists = validation.get_masks().map(snapshots.make_popular_selector(LIST_LENGTH))
        return validation.compute_ndcg(lists.collect(), example_weights)

    ndcgs = {None: MIN_DECAY_GAIN * compute_ndcg(None)} | {
        half_life: compute_ndcg(half_life) for half_life in HALF_LIVES
    }
    return max(ndcgs, key=ndcgs.__getitem__)


def _compute_activities(
    data: Dataset, half_lives: Sequence[float], end_times: Sequence[float], is_included: Array
) -> list[ItemActivity]:
    """Return the activity of users and guests before each of `end_times`, for the items that `is_included` marks."""

    def summarize_events(events: Blocks[Block]) -> list[ItemActivity]:
        included = events.map(lambda block: block.filter_entries(is_included[block.cols]))
        now = data.feedback.reference_time or 0.0
        return ItemActivity.compute_snapshots(included, data.feedback, len(data.items), now, half_lives, end_times)

    user_activities = summarize_events(data.get_events())
    if data.guest_events is None:
        return user_activities
    activity_pairs = zip(user_activities, summarize_events(data.guest_events), strict=True)
    return [users + guests.without_user_counts() for users, guests in activity_pairs]
