"""The statistics that the quality gates check."""

import numpy as np

from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.kernels.block import Array, Block
from recsys_spark.pipeline.gates import ListStats, ListTargets
from recsys_spark.settings import Settings

ACTIVE_PERIOD = 30 * DAY  # The active catalog is the items with an interaction this long before the last active day.
MIN_LAST_DAY_ROWS = 100  # with fewer rows, one day's guest share is too noisy


def compute_last_day_guest_share(interactions: Rows, settings: Settings) -> float:
    """Return the share of `interactions` without a user id on the last active day, or 0 if it cannot be measured.

    One day barely changes the overall share of a long log, so it is checked separately.
    """
    if not interactions.guest_row_count or "timestamp" not in interactions.columns:
        return 0.0
    end_time = interactions.stats.timeline.last_active_time

    def is_on_last_day(block: Block) -> Array:
        return (block.entry_values["timestamp"] > end_time - DAY) & (block.entry_values["timestamp"] <= end_time)

    last_day = UserRows.from_rows(interactions, settings.memory_budget).select_rows(is_on_last_day)
    return last_day.guest_row_count / last_day.stats.row_count if last_day.stats.row_count >= MIN_LAST_DAY_ROWS else 0.0


def compute_list_targets(interactions: Rows, candidates: Rows | None, n: int, settings: Settings) -> ListTargets:
    """Estimate the user count and the mean list length that the active catalog permits. Both are underestimates.

    Args:
        interactions: The training data.
        candidates: The candidate table whose coverage to measure. Without one, the coverage is 1.
        n: The requested list length.
        settings: The shared settings, of which `seen`, `filters` and `per_category` limit the lists.
    """
    grouped = UserRows.from_rows(interactions, settings.memory_budget)
    user_count = len(grouped.users)
    item_count = len(grouped.items)
    period_start = (
        interactions.stats.timeline.last_active_time - ACTIVE_PERIOD if "timestamp" in interactions.columns else None
    )

    def count_recent_rows(block: Block) -> Array:
        is_recent = None if period_start is None else block.entry_values["timestamp"] >= period_start
        return block.sum_by_column(item_count, is_recent)

    recent_counts = grouped.blocks.reduce(count_recent_rows)
    is_active = recent_counts > 0
    seen = settings.seen
    is_seen_type = np.array([name in seen for name in interactions.stats.event_types], bool)
    limit = settings.per_category
    limits = limit.values() if isinstance(limit, dict) else [limit or n]
    max_length = 1 if settings.filters else min(n, *limits)  # All active items may be in one category, or filtered.

    def sum_list_lengths(block: Block) -> tuple[int, int]:
        block = block.slice_row_range(0, user_count)
        is_seen = is_active[block.cols]
        if seen != "all":
            is_seen &= is_seen_type[block.entry_values["event"]] if "event" in block.entry_values else False
        lengths = np.minimum(is_active.sum() - block.filter_entries(is_seen).group_duplicates()[0].lengths, max_length)
        return int(np.count_nonzero(lengths)), int(lengths.sum())

    served_count, total_length = grouped.blocks.reduce(sum_list_lengths)
    coverage = 1.0
    if candidates is not None:
        is_candidate = Index(candidates.ids["item"]).find_indices(grouped.items.ids) >= 0
        coverage = float(recent_counts[is_candidate].sum() / recent_counts.sum())
    return ListTargets(n, served_count, total_length / max(served_count, 1), coverage)


def compute_list_stats(recommendations: Rows) -> ListStats:
    """Return the user count, the mean list length and the distinct item count of `recommendations`."""
    user_count, item_count = (len(recommendations.ids.get(side, ())) for side in ("user", "item"))
    return ListStats(user_count, recommendations.stats.row_count / max(user_count, 1), item_count)
