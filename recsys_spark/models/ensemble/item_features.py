"""The ranker's features of an item: its popularity, trends and attributes.

Counts are shares of all items' counts, so that a feature means the same on the validation set and on all events.
"""

from dataclasses import replace

import numpy as np

from recsys_spark.dataset.activity import HALF_LIVES, ItemActivity
from recsys_spark.dataset.attributes import Attributes
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.timeline import DAY
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.lists import Popularity
from recsys_spark.models.ensemble import feature_keys as keys
from recsys_spark.models.ensemble.feature_keys import ATTRIBUTE, ITEM, FeatureKey, Features
from recsys_spark.models.ensemble.pair_features import MAX_AGE_DAYS, select_event_types

LIFT_HALF_LIFE = 3.0  # days
GROWTH_HALF_LIVES = ((3, 14), (14, 60), (60, 360))  # in days: the numerator and the denominator of each growth ratio
RATE_SMOOTHING = 3  # a pseudo-count in the denominator of each rate


def compute_item_features(data: Dataset, popularity: Popularity, activity: ItemActivity | None) -> Features:
    """Return each feature's values for all items of `data`."""
    stats = data.stats
    scale_width = data.feedback.high - data.feedback.low
    user_counts = stats.item_counts if activity is None else activity.user_counts
    features = {
        keys.ITEM_USER_COUNT: user_counts,
        keys.ITEM_POPULARITY: popularity.values / max(popularity.max_value, 1e-30),
        keys.ITEM_QUALITY: 4 * stats.item_biases / (scale_width or np.inf),
        keys.ITEM_BIAS: stats.item_biases,
        keys.ITEM_BIAS_DEVIATION: np.full(len(data.items), np.std(stats.item_biases)),
        FeatureKey(ITEM, "share of users"): _normalize_to_shares(user_counts),
    }
    if activity is None:
        return features
    repeat_counts = activity.visit_counts - activity.user_counts
    features[FeatureKey(ITEM, "repeat rate")] = repeat_counts / (activity.user_counts + RATE_SMOOTHING)
    for event_type in select_event_types(data.feedback):
        counts = activity.event_type_counts[data.feedback.event_types.index(event_type)]
        features[FeatureKey(ITEM, f"rate of {event_type}")] = counts / (
            activity.event_type_counts.sum(0) + RATE_SMOOTHING
        )
    return features | _compute_trend_features(activity) if data.feedback.has_timestamps else features


def _compute_trend_features(activity: ItemActivity) -> Features:
    trends = {half_life: _normalize_to_shares(activity.get_popularity(half_life)) for half_life in HALF_LIVES}
    features = {FeatureKey(ITEM, f"trend {half_life:g}"): shares for half_life, shares in trends.items()}
    for short, long in GROWTH_HALF_LIVES:
        features[FeatureKey(ITEM, f"growth {short:g}")] = divide_or_zero(trends[short], trends[long])
    features[keys.ITEM_LIFT] = activity.compute_lift(LIFT_HALF_LIFE)
    features[FeatureKey(ITEM, "age")] = np.clip(
        (activity.reference_time - activity.first_times) / DAY, -1, MAX_AGE_DAYS
    )
    features[FeatureKey(ITEM, "idle")] = np.clip((activity.reference_time - activity.last_times) / DAY, 0, MAX_AGE_DAYS)
    return features


def compute_attribute_features(attributes: Attributes, liked: Block, pairs: Block, prefix: str = "") -> Features:
    """Compare the items of `pairs` with the weighted items in `liked`, by each attribute. Names start with `prefix`.

    A number, given as a quantile rank, yields its difference from the history's mean. A category yields its share.
    """
    features: Features = {}
    for column_name, values in zip(attributes.names, attributes.values.T, strict=True):
        column = column_name.replace(":", " ")
        history = liked.filter_entries(~np.isnan(values[liked.cols]))
        weights = history.entry_values["value"]
        shares = divide_or_zero(weights, history.repeat_per_entry(history.sum_by_row(weights)))
        candidate_values = values[pairs.cols]
        if column_name in attributes.numbers:
            means = np.where(history.lengths > 0, history.sum_by_row(shares * values[history.cols]), 0.5)
            differences = np.nan_to_num(candidate_values - pairs.repeat_per_entry(means))
            features[FeatureKey(ATTRIBUTE, "rank", column)] = np.nan_to_num(candidate_values, nan=-1)
            features[FeatureKey(ATTRIBUTE, f"{prefix}above", column)] = differences
            features[FeatureKey(ATTRIBUTE, f"{prefix}distance", column)] = abs(differences)
        else:
            by_category = replace(history.to_vectors(shares), cols=values[history.cols].astype(np.int32))
            queries = replace(pairs, cols=np.nan_to_num(candidate_values, nan=-1).astype(np.int32))
            features[FeatureKey(ATTRIBUTE, f"{prefix}share", column)] = by_category.sum_duplicates().lookup_values(
                queries, "value", 0
            )
    return features


def _normalize_to_shares(values: Array) -> Array:
    return values / max(float(values.sum()), 1e-30)
