"""Visits: one for each day on which a user interacted with an item. A hundred views in an hour are one visit."""

from __future__ import annotations

import numpy as np

from recsys_spark.dataset.events import compute_time_decay, find_basket_starts
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.weighting import compute_event_weights
from recsys_spark.dataset.timeline import DAY
from recsys_spark.kernels.block import Array, Block

RATE_HALF_LIFE = 90.0  # days, of the time decay in a user's rate of active days
RETURN_HORIZON = 7.0  # days
MAX_STEPS_BACK = 50  # baskets, for the position decay


def aggregate_visits(events: Block, feedback: Feedback) -> Block:
    """Return the visits of the `events` with a positive weight, sorted by item and then by time.

    A visit has the maximum `weight` and the last `time` of its events. Without timestamps, each event is a visit.
    """
    events = events.sort_columns()
    weights = compute_event_weights(feedback, events)
    times = events.entry_values.get("time", np.zeros(len(events.cols)))
    positive_events = events.with_entry_values(weight=weights, time=times).filter_entries(weights > 0)
    if not feedback.has_timestamps:
        return positive_events
    is_visit_start = np.diff(positive_events.entry_values["time"] // DAY, prepend=np.nan) != 0
    _, events_by_pair = positive_events.group_duplicates()
    is_visit_start[events_by_pair.indptr[:-1]] = True
    visit_starts = np.flatnonzero(is_visit_start)
    maxima = {name: np.maximum.reduceat(values, visit_starts) for name, values in positive_events.entry_values.items()}
    return positive_events.filter_entries(is_visit_start).with_entry_values(**maxima)


def compute_ages(events: Block) -> Array:
    """Return each event's age in days at its user's `now`, or zeros without timestamps."""
    if "time" not in events.entry_values:
        return np.zeros(len(events.cols))
    return np.maximum(events.repeat_per_entry(events.row_values["now"]) - events.entry_values["time"], 0) / DAY


def estimate_return_probabilities(events: Block) -> Array:
    """Return each user's probability of returning within `RETURN_HORIZON`, from `events` in order of time.

    Active days are modeled as a Poisson process at the user's time-decayed rate: p = 1 − exp(−horizon · rate).
    """
    is_new_day = (np.diff(events.entry_values["time"] // DAY, prepend=np.nan) != 0) | (events.indices_in_row == 0)
    decayed_day_counts = events.sum_by_row(is_new_day * compute_time_decay(compute_ages(events), RATE_HALF_LIFE))
    daily_rates = decayed_day_counts * np.log(2) / RATE_HALF_LIFE
    return -np.expm1(-RETURN_HORIZON * daily_rates)


def describe_repeats(count: float, age_days: float | None, verb: str = "chosen") -> str:
    """Return a phrase such as "bought 6 times, last 12 days ago". If `age_days` is None, omit the recency."""
    frequency = f"{verb} {'once' if count == 1 else f'{count:.0f} times'}"
    if age_days is None:
        return frequency
    recency = {0: "today", 1: "yesterday"}.get(round(age_days), f"{age_days:.0f} days ago")
    return f"{frequency}, {'' if count == 1 else 'last '}{recency}"


def count_steps_back(events: Block) -> Array:
    """Return for each of `events` the number of its user's later baskets."""
    basket_starts = find_basket_starts(events)
    basket_indices = np.repeat(np.arange(len(basket_starts) - 1), np.diff(basket_starts))
    return events.repeat_per_entry(events.compute_row_maxima(basket_indices)) - basket_indices


def apply_position_decay(feedback: Feedback, exponent: float, events: Block) -> Block:
    """Return for each pair of `events` the sum of w · (1 + steps back)^−exponent, where a step is one basket."""
    steps_back = count_steps_back(events)
    weights = compute_event_weights(feedback, events)
    if feedback.kind == "ratings":  # The next item hardly depends on the rating of the previous one.
        weights = np.sign(weights)
    decayed = events.to_vectors(weights * (1.0 + steps_back) ** -exponent)
    return decayed.filter_entries(steps_back < MAX_STEPS_BACK).sum_duplicates()
