"""Inferring the kind of feedback from an interaction table and the settings."""

from difflib import get_close_matches

import numpy as np

from recsys_spark.dataset.chunks import TableStats
from recsys_spark.dataset.feedback.event_kinds import find_event_kind, is_event_kind
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.scales import infer_feedback_kind
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Array
from recsys_spark.settings import MAX_EVENT_TYPES, Settings


def infer_feedback(rows: Rows, settings: Settings) -> Feedback:
    """Return the feedback of `rows`. Raise `SettingError` if a setting needs a column that `rows` lacks."""
    _require_columns(rows, settings)
    stats = rows.stats
    levels, level_counts = get_rating_levels(stats)
    kind = _resolve_kind(rows, settings, levels, level_counts)
    has_ratings = kind == "ratings"
    low, high = (settings.scale or (float(levels[0]), float(levels[-1]))) if has_ratings else (0.0, 0.0)
    event_weights = _choose_event_weights(rows, settings.events)
    has_unrated_rows = level_counts.sum() < stats.valid_row_count
    is_weighted_by_events = has_ratings and (len(event_weights) > 1 or has_unrated_rows)
    if settings.half_life:
        rows.require_unambiguous_timestamps()
    has_timestamps = "timestamp" in rows.columns and not rows.timestamp_ambiguity
    return Feedback(
        kind="counts" if is_weighted_by_events or kind == "quantities" else kind,
        has_ratings=has_ratings,
        low=low,
        high=high,
        event_weights=event_weights,
        reference_time=stats.timeline.reference_time if has_timestamps else None,
        half_life=settings.half_life,
        is_binary_scale=bool(has_ratings and low < high and len(levels) == 2 and np.allclose(levels, (low, high))),
        has_quantities=kind == "quantities",
        reversals=_find_reversals(event_weights, settings.events),
    )


def get_rating_levels(stats: TableStats) -> tuple[Array, Array]:
    """Return the distinct values of the rating column in ascending order, and the row count of each."""
    if "rating" not in stats.value_counts:
        return np.empty(0), np.empty(0)
    value_counts = stats.value_counts["rating"]
    levels = np.asarray(value_counts.values)
    order = np.argsort(levels)
    return levels[order].astype(float), value_counts.counts[order]


def _choose_event_weights(rows: Rows, overrides: dict[str, float]) -> dict[str, float]:
    """Return the weight of each event type: from `overrides`, else by its name, else the lowest positive weight.

    Beyond `MAX_EVENT_TYPES`, the rarest unknown types are omitted. `Feedback.find_event_type` maps them to another.
    """
    event_counts = rows.stats.value_counts.get("event")
    row_counts = zip(event_counts.values.to_pylist(), event_counts.counts.tolist(), strict=True) if event_counts else []
    counts = {name: count for name, count in row_counts if name not in overrides}
    for name in overrides.keys() - set(rows.stats.event_types):
        if not find_event_kind(name) and (matches := get_close_matches(name, counts, n=1, cutoff=0.8)):
            raise SettingError(
                f"events names '{name}', which {rows.name} lacks. Did you mean '{matches[0]}'?", "events"
            )
    names = sorted(counts, key=lambda name: (not find_event_kind(name), -counts[name], name))
    names = names[: MAX_EVENT_TYPES - len(overrides)]
    weights = overrides | {name: float(kind.weight) for name in names if (kind := find_event_kind(name))}
    if len(names) == 1 and not overrides and not is_event_kind(names[0], "dislike", "unlike", "removal", "return"):
        return {names[0]: 1.0}
    lowest_weight = min([1.0, *(weight for weight in weights.values() if weight > 0)])
    return dict.fromkeys(names, lowest_weight) | weights


def _find_reversals(event_weights: dict[str, float], overrides: dict[str, float]) -> dict[str, list[str]]:
    """Return the types that each removal or return cancels. A type in `overrides` has only its given weight."""
    kinds = {name: kind for name in event_weights if name not in overrides and (kind := find_event_kind(name))}
    return {
        name: sorted(target for target in event_weights if is_event_kind(target, *kind.reverses))
        for name, kind in kinds.items()
        if kind.reverses
    }


def _require_columns(rows: Rows, settings: Settings) -> None:
    if settings.half_life and not rows.input_format.time_format.has_durations:
        raise SettingError(
            f"half_life is in days, but {rows.name} has only the order numbers in {rows.columns['timestamp']}. "
            "Give a column of dates or day numbers as timestamp_column, or omit half_life.",
            "half_life",
        )
    requirements = (
        ("rating", "feedback", settings.feedback == "ratings"),
        ("event", "events", settings.events),
        ("timestamp", "half_life", settings.half_life),
    )
    for role, setting, is_required in requirements:
        if is_required and role not in rows.columns:
            named = "feedback=ratings" if setting == "feedback" else setting
            message = f"{rows.name} has no {role} column, which {named} needs. Set {role}_column=NAME."
            raise SettingError(message, setting)


def _resolve_kind(rows: Rows, settings: Settings, levels: Array, level_counts: Array) -> str:
    """Return "ratings", "counts", "quantities" or "binary"."""
    if not len(levels):
        return "binary" if settings.feedback == "binary" else "counts"
    if settings.feedback != "auto":
        return settings.feedback
    if settings.scale:
        return "ratings"
    return rows.rating_kind or infer_feedback_kind(levels, level_counts, rows.name)
