"""The quality gates of a nightly run: pure functions that raise GateError if the run must not be published.

The gates share these arguments:

    source      The name of the checked table, for the error message.
    previous    The record of the published run. It is empty for the first run, and lacks the fields that an older
                version did not write; a comparison with a missing field is skipped.
    settings    The tolerances and minimums.

A day is active if it has at least the share `MIN_ACTIVE_DAY_SHARE` of the median daily row count.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys_spark.dataset.timeline import DAY, MIN_ACTIVE_DAY_SHARE, Timeline
from recsys_spark.errors import GateError, format_flag, format_setting
from recsys_spark.kernels.block import Array
from recsys_spark.settings import NightlySettings

RunRecord = Mapping[str, Any]

DAYS_PER_WEEK = 7
CRITICAL_Z = 2.33  # one-sided test at 1%
CALENDAR_DAYS = 56  # the period before the last active day from which closed weekdays and typical gaps are estimated
MAX_CLOSED_ACTIVE_SHARE = 0.25  # a weekday is closed if it was active in at most this share of the weeks
LAST_DAY_GUEST_FACTOR = 5  # multiplies guest_tolerance for the last day alone


@dataclass(frozen=True)
class ListTargets:
    """The list statistics attainable without `candidates` and `exclude`, and the coverage of `candidates`."""

    n: int  # the requested list length
    expected_users: int  # the number of users who have not seen all active items
    expected_list_length: float  # the mean over those users
    candidate_coverage: float  # the share of recent interactions whose item is a candidate


@dataclass(frozen=True)
class ListStats:
    """Statistics of the written recommendations."""

    users_served: int
    list_length: float  # the mean over the users served
    items_recommended: int


@dataclass(frozen=True)
class Quality:
    """The model's nDCG on the test set."""

    ndcg: float
    standard_error: float
    baseline_ndcgs: Mapping[str, float]
    difference_errors: Mapping[str, float]  # by baseline, the standard error of the paired difference


def check_freshness(source: str, timeline: Timeline, until: float, settings: NightlySettings) -> None:
    """Reject a `timeline` whose last active day is too long before `until` (epoch seconds), given its typical gaps."""
    last_active_time = timeline.last_active_time
    min_active_row_count = MIN_ACTIVE_DAY_SHARE * np.median(timeline.row_counts)
    is_active = (timeline.row_counts >= min_active_row_count) & (timeline.day_end_times <= last_active_time)
    active_days = (timeline.day_end_times[is_active] // DAY).astype(np.int64)
    calendar_start = np.searchsorted(active_days, last_active_time // DAY - CALENDAR_DAYS, side="right") - 1
    active_days = active_days[max(calendar_start, 0) :]
    gap_lengths = np.diff(active_days) - 1 if len(active_days) > 1 else np.zeros(1)

    age_days = (until - last_active_time) / DAY
    closed_days = _count_closed_days(active_days, last_active_time, until)
    max_age_days = settings.stale_days + min(closed_days + np.median(gap_lengths), gap_lengths.max())
    if age_days > max_age_days:
        raise GateError(
            f"{source} is stale: the last day with at least {MIN_ACTIVE_DAY_SHARE:.0%} of the median row count ended "
            f"{age_days:.1f} "
            "days "
            f"before `until`. stale_days={settings.stale_days:g} and the log's typical gaps allow {max_age_days:.1f}. "
            f"Check the upstream data, or use {format_setting('stale_days', math.ceil(age_days))}.",
            "stale_days",
        )


def _count_closed_days(active_days: Array, start_time: float, end_time: float) -> float:
    """Count the days from `start_time` to `end_time` (epoch seconds) on weekdays that `active_days` usually lacks."""
    if not len(active_days):
        return 0.0
    weekday_counts = np.bincount(
        np.arange(active_days[0], active_days[-1] + 1) % DAYS_PER_WEEK, minlength=DAYS_PER_WEEK
    )
    active_counts = np.bincount(active_days % DAYS_PER_WEEK, minlength=DAYS_PER_WEEK)
    is_closed = (weekday_counts > 0) & (active_counts <= MAX_CLOSED_ACTIVE_SHARE * weekday_counts)
    days = np.arange(int(start_time // DAY), int(end_time // DAY) + 1)
    day_fractions = np.minimum(days + 1, end_time / DAY) - np.maximum(days, start_time / DAY)
    return float(day_fractions[is_closed[days % DAYS_PER_WEEK]].sum())


def check_row_count(source: str, row_count: int, previous: RunRecord, settings: NightlySettings) -> None:
    """Reject a `row_count` that is below that of `previous` by more than `shrink_tolerance`."""
    if _has_dropped(row_count, previous.get("rows", 0), settings.shrink_tolerance):
        raise GateError(
            f"{source} has shrunk from {previous['rows']:,} to {row_count:,} rows. "
            "Check the upstream data, or raise shrink_tolerance.",
            "shrink_tolerance",
        )


def check_guest_share(
    source: str, share: float, last_day_share: float, previous: RunRecord, settings: NightlySettings
) -> None:
    """Reject a rise in the share of rows without a user id, overall (`share`) or on the last active day."""
    if share > previous.get("guest_share", 1) + settings.guest_tolerance:
        raise GateError(
            f"{source}: the share of rows without a user rose from {previous['guest_share']:.1%} to {share:.1%}. "
            "Check the upstream data, or raise guest_tolerance.",
            "guest_tolerance",
        )
    if last_day_share > share + LAST_DAY_GUEST_FACTOR * settings.guest_tolerance:
        raise GateError(
            f"{source}: {last_day_share:.1%} of the last day's rows have no user, against {share:.1%} of all rows. "
            "Check the upstream data, or raise guest_tolerance.",
            "guest_tolerance",
        )


def check_quality(quality: Quality, previous: RunRecord, settings: NightlySettings) -> None:
    """Reject an nDCG that is significantly below a baseline's, or below `previous` by over `quality_tolerance`."""
    for baseline_name, baseline_ndcg in quality.baseline_ndcgs.items():
        margin = CRITICAL_Z * quality.difference_errors.get(baseline_name, 0)
        if baseline_ndcg - quality.ndcg > margin:
            raise GateError(
                f"Not published: nDCG {quality.ndcg:.4f} is below that of {baseline_name}, {baseline_ndcg:.4f}, "
                f"by more than the sampling error of {margin:.4f}. Check the data and the model."
            )
    previous_ndcg = previous.get("ndcg", 0)
    previous_error = previous.get("ndcg_standard_error", quality.standard_error)
    margin = CRITICAL_Z * math.hypot(quality.standard_error, previous_error)
    if _has_dropped(quality.ndcg, previous_ndcg, settings.quality_tolerance) and previous_ndcg - quality.ndcg > margin:
        raise GateError(
            f"Not published: nDCG fell from {previous_ndcg:.4f} to {quality.ndcg:.4f}, by more than the sampling "
            f"error of {margin:.4f}. Check the data, or raise quality_tolerance.",
            "quality_tolerance",
        )


def check_candidate_coverage(source: str, coverage: float, previous: RunRecord, settings: NightlySettings) -> None:
    """Reject a `candidates` table that lacks too many of the items that users currently interact with."""
    cause = f"Not published: the items of {source} cover {coverage:.1%} of the recent interactions"
    if coverage < settings.min_candidate_coverage:
        raise GateError(
            f"{cause}, below min_candidate_coverage={settings.min_candidate_coverage:g}. Check that the table is "
            f"complete, or use {format_setting('min_candidate_coverage', 0)}.",
            "min_candidate_coverage",
        )
    if _has_dropped(coverage, previous.get("candidate_coverage", 0), settings.list_tolerance):
        raise GateError(
            f"{cause}, down from {previous['candidate_coverage']:.1%}. Check that the table is complete, or raise "
            "list_tolerance.",
            "list_tolerance",
        )


def check_lists(
    source: str, stats: ListStats, targets: ListTargets, previous: RunRecord, settings: NightlySettings
) -> None:
    """Reject recommendations that serve too few users, are too short, or cover too few items."""
    remedy = f"Check the tables given as {format_flag('candidates')} and {format_flag('exclude')}"
    if not stats.users_served:
        raise GateError(f"Not published: {source} has no rows. {remedy}, and the setting `seen`.")

    for label, value, expected in (
        ("the number of users served", stats.users_served, targets.expected_users),
        ("the mean list length", stats.list_length, targets.expected_list_length),
    ):
        if value < settings.min_list_share * expected:
            raise GateError(
                f"Not published: in {source}, {label} is {_format_number(value)}, where the log permits "
                f"{_format_number(expected)}. {remedy}, or lower min_list_share.",
                "min_list_share",
            )

    comparisons = [("the number of users served", "users_served", "list_tolerance")]
    if previous.get("n") == targets.n:
        comparisons.append(("the mean list length", "list_length", "list_tolerance"))
        comparisons.append(("the number of distinct items", "items_recommended", "coverage_tolerance"))
    for label, field_name, tolerance_name in comparisons:
        value = getattr(stats, field_name)
        if _has_dropped(value, previous.get(field_name, 0), getattr(settings, tolerance_name)):
            raise GateError(
                f"Not published: in {source}, {label} fell from {_format_number(previous[field_name])} to "
                f"{_format_number(value)}. {remedy}, or raise {tolerance_name}.",
                tolerance_name,
            )


def check_fallback_share(share: float, previous: RunRecord, settings: NightlySettings) -> None:
    """Reject a `share` of fallback rows that exceeds that of `previous` by more than `fallback_tolerance`."""
    if share > previous.get("fallback_share", 1) + settings.fallback_tolerance:
        raise GateError(
            f"Not published: fallback rose from {previous['fallback_share']:.1%} to {share:.1%} of the rows. "
            "Check the data, or raise fallback_tolerance.",
            "fallback_tolerance",
        )


def _has_dropped(value: float, previous_value: float, tolerance: float) -> bool:
    """Return whether `value` is below `previous_value` by more than the relative `tolerance`."""
    return value < (1 - tolerance) * previous_value


def _format_number(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
