"""The ranker's features of a user's earlier events with a candidate, for lists that allow repeats.

No feature tells how long a user has been inactive, since a list is for whenever they return.
"""

import numpy as np

from recsys_spark.dataset.events import compute_time_decay
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.visits import aggregate_visits, compute_ages
from recsys_spark.kernels.block import Block, divide_or_zero
from recsys_spark.models.ensemble.feature_keys import PAIR, USER, FeatureKey, Features

MAX_AGE_DAYS = 1e5  # also the age of an event that never happened
MAX_EVENT_TYPES = 6  # that get features of their own
PAIR_HALF_LIVES = (7.0, 60.0, 360.0)  # days


def select_event_types(feedback: Feedback) -> list[str]:
    """Return the event types with the largest absolute weights, or none if there is only one type."""
    if len(feedback.event_weights) < 2:
        return []
    return sorted(feedback.event_types, key=lambda name: -abs(feedback.event_weights[name]))[:MAX_EVENT_TYPES]


def compute_pair_features(events: Block, pairs: Block, feedback: Feedback) -> Features:
    """Return the features of the candidates `pairs`, from their users' `events`."""
    features = _compute_visit_features(aggregate_visits(events, feedback), pairs, feedback.has_timestamps)
    event_types = select_event_types(feedback)
    events_by_item = events.sort_columns() if event_types else events
    for event_type in event_types:
        is_of_type = events_by_item.entry_values["type"] == feedback.event_types.index(event_type)
        typed_events = events_by_item.filter_entries(is_of_type)
        known_pairs, events_by_pair = typed_events.group_duplicates()
        indices = known_pairs.find_entries(pairs)  # -1 selects the appended default.
        min_ages = -events_by_pair.compute_row_maxima(-compute_ages(typed_events))
        type_shares = divide_or_zero(typed_events.lengths, events.lengths)
        features[FeatureKey(PAIR, "count", event_type)] = np.append(events_by_pair.lengths, 0)[indices]
        features[FeatureKey(PAIR, "days since", event_type)] = np.append(min_ages, MAX_AGE_DAYS)[indices]
        features[FeatureKey(USER, f"rate of {event_type}")] = pairs.repeat_per_entry(type_shares)
    return features


def _compute_visit_features(visits: Block, pairs: Block, has_timestamps: bool) -> Features:
    """Return the frequency and the recency of each candidate's visits. They are -1 for a candidate without any."""
    known_pairs, visits_by_pair = visits.group_duplicates()
    counts = visits_by_pair.lengths
    weights = visits.entry_values["weight"]
    values_by_name = {
        "visits": counts,
        "share of visits": counts / known_pairs.repeat_per_entry(known_pairs.compute_row_maxima(counts)),
        "weight": visits_by_pair.sum_by_row(weights),
    }
    if has_timestamps:
        ages = compute_ages(visits)
        min_ages = -visits_by_pair.compute_row_maxima(-ages)
        spans = visits_by_pair.compute_row_maxima(ages) - min_ages
        mean_gaps = divide_or_zero(spans, counts - 1)
        overdue_ratios = divide_or_zero(min_ages, mean_gaps)
        values_by_name |= {"days since": min_ages, "span": spans, "usual gap": mean_gaps, "overdue": overdue_ratios}
        for half_life in PAIR_HALF_LIVES:
            values_by_name[f"faded {half_life:g}"] = visits_by_pair.sum_by_row(
                weights * compute_time_decay(ages, half_life)
            )
        user_min_ages = -known_pairs.compute_row_maxima(-min_ages)
        values_by_name["days before the latest"] = min_ages - known_pairs.repeat_per_entry(user_min_ages)
    indices = known_pairs.find_entries(pairs)  # -1 selects the appended default.
    features = {FeatureKey(PAIR, name): np.append(values, -1)[indices] for name, values in values_by_name.items()}
    repeat_rates = (visits.lengths - known_pairs.lengths) / (known_pairs.lengths + 1)
    return features | {FeatureKey(USER, "repeat rate"): pairs.repeat_per_entry(repeat_rates)}
