"""Converting the packed rows of an interaction table to events."""

from collections.abc import Callable
from functools import partial

import numpy as np

from recsys_spark.dataset.feedback.inference import get_rating_levels
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import Timeline
from recsys_spark.errors import DataError, format_setting
from recsys_spark.kernels.block import Array, Block

IGNORED_TYPE = -1


def make_event_encoder(feedback: Feedback, rows: Rows) -> Callable[[Block], Block]:
    """Return a function from packed `rows` to events. Raise `DataError` for values that `feedback` cannot have."""
    if feedback.has_timestamps:
        rows.require_unambiguous_timestamps()
    _check_ratings(feedback, rows)
    type_indices = np.array([_find_type_index(feedback, name) for name in rows.stats.event_types], np.int8)
    return partial(_encode_events, feedback, type_indices, rows.stats.timeline)


def _find_type_index(feedback: Feedback, name: str) -> int:
    if feedback.is_ignored_event(name):
        return IGNORED_TYPE
    event_type = feedback.find_event_type(name)
    return 0 if event_type is None else feedback.event_types.index(event_type)


def _check_ratings(feedback: Feedback, rows: Rows) -> None:
    levels = get_rating_levels(rows.stats)[0]
    if feedback.setting_value == "counts" and not feedback.has_ratings and (levels < 0).any():
        raise DataError(
            f"{rows.name} has the negative count {levels[0]:g}. If such rows are returns, train with "
            f"{format_setting('feedback', 'quantities')}.",
            rows.name,
        )
    out_of_range = levels[(levels < np.float32(feedback.low)) | (levels > np.float32(feedback.high))]
    if feedback.has_ratings and len(out_of_range):
        raise DataError(
            f"{rows.name} has the rating {out_of_range[0]:g}, outside the scale {feedback.low:g} to {feedback.high:g}. "
            f"Correct it, or train with {format_setting('scale', ['LOW', 'HIGH'])}.",
            rows.name,
        )


def _encode_events(feedback: Feedback, type_indices: Array, timeline: Timeline, rows: Block) -> Block:
    if IGNORED_TYPE in type_indices:
        rows = rows.filter_entries(type_indices[rows.entry_values["event"]] != IGNORED_TYPE)
    columns = rows.entry_values
    row_count = len(rows.cols)
    values = {}
    if feedback.has_timestamps or (feedback.has_ratings and "timestamp" in columns):
        has_times = "timestamp" in columns
        values["time"] = (
            timeline.impute_outlier_timestamps(columns["timestamp"])
            if has_times
            else np.full(row_count, feedback.reference_time)
        )
    elif "basket" in columns:
        values["basket"] = columns["basket"]
    if feedback.default_event is not None:
        default_type = feedback.event_types.index(feedback.default_event)
        has_types = "event" in columns
        values["type"] = type_indices[columns["event"]] if has_types else np.full(row_count, default_type, np.int8)
    if feedback.has_ratings:
        default_rating = feedback.high if feedback.kind == "ratings" else np.nan  # A basket's items count as liked.
        values["rating"] = columns["rating"] if "rating" in columns else np.full(row_count, default_rating, np.float32)
    elif feedback.kind == "counts" and "rating" in columns:
        values["count"] = columns["rating"] if feedback.has_quantities else np.nan_to_num(columns["rating"], nan=1)
    return rows.with_entry_values(**values)
