"""Distinguishing ratings on a scale from counts, by the distribution of their values."""

import numpy as np

from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array, to_indptr

MAX_RETURN_SHARE = 0.3  # of the rows; a column with more negative values holds ratings
MIN_LONG_TAIL_RATIO = 5  # for counts: the 99th percentile over the median
MAX_OUTLIER_SHARE = 0.01  # of the rows
MIN_ENDPOINT_SHARE = 0.02  # of the rows, at the lowest and at the highest level of a scale
MAX_SCALE_LEVELS = 25


def _reject_outliers(levels: Array, counts: Array, name: str) -> None:
    """Raise if a few values are further from a scale than its width. They are typos, or codes such as 99."""
    row_count = counts.sum()
    max_outlier_count = max(1, MAX_OUTLIER_SHARE * row_count)
    min_endpoint_count = max(2, MIN_ENDPOINT_SHARE * row_count)
    max_low_index = int(np.searchsorted(np.cumsum(counts), max_outlier_count, "right"))
    for low_index in range(min(max_low_index + 1, MAX_SCALE_LEVELS)):
        for high_index in range(low_index + 1, min(low_index + MAX_SCALE_LEVELS, len(levels))):
            low, high = levels[low_index], levels[high_index]
            scale_counts = counts[low_index : high_index + 1]
            outliers = np.append(levels[:low_index], levels[high_index + 1 :])
            has_endpoints = min(scale_counts[0], scale_counts[-1]) >= min_endpoint_count
            is_scale = has_endpoints and row_count - scale_counts.sum() <= max_outlier_count
            if is_scale and len(outliers) and (abs(outliers - np.clip(outliers, low, high)) > high - low).all():
                raise DataError(
                    f"{name} has the rating {outliers[-1]:g}, far outside the scale {low:g} to {high:g} of the other "
                    f"rows. Correct it, skip it with scale=[{low:g},{high:g}] and bad_rows, or set feedback=counts or "
                    "ratings.",
                    name,
                )


def infer_feedback_kind(levels: Array, counts: Array, name: str) -> str:
    """Return "ratings", "counts" or "quantities" for a rating column.

    Args:
        levels: The distinct values in ascending order.
        counts: The row count of each level.
        name: The name of the table, for messages.

    Raises:
        DataError: If a few values are far outside the scale of the others.
    """
    _reject_outliers(levels, counts, name)
    if len(levels) == 1 and levels[0] == 1:
        return "counts"
    median, percentile_99 = levels[np.searchsorted(to_indptr(counts)[1:], np.array([0.5, 0.99]) * counts.sum())]
    has_few_negatives = counts[levels < 0].sum() <= MAX_RETURN_SHARE * counts.sum()
    exceeds_common_scales = levels[-1] > 100 or (levels[-1] > 10 and counts[-1] == 1)
    is_long_tailed = percentile_99 >= MIN_LONG_TAIL_RATIO * median
    if not (has_few_negatives and exceeds_common_scales and is_long_tailed):
        return "ratings"
    return "quantities" if levels[0] < 0 else "counts"
