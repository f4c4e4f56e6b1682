"""The typed keys of the ranker's features."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array

# The groups of features, besides one for each member.
ITEM = "item"
USER = "user"
PAIR = "pair"  # the user's earlier events with the item
ATTRIBUTE = "attribute"  # an item attribute, compared with the user's history
BASELINE = "baseline"  # the bias terms of rating prediction


class FeatureKey(NamedTuple):
    group: str  # a member's name, or one of the groups above
    name: str
    column: str = ""  # the attribute column or the event type that the feature describes

    @property
    def stored_name(self) -> str:
        """The name under which saved trees refer to the feature."""
        return f"{self.group} {self.column}:{self.name}" if self.column else f"{self.group}:{self.name}"


Features = dict[FeatureKey, Array]  # For each feature, a value for each candidate.

ITEM_USER_COUNT = FeatureKey(ITEM, "users")
ITEM_POPULARITY = FeatureKey(ITEM, "popularity")
ITEM_QUALITY = FeatureKey(ITEM, "quality")
ITEM_LIFT = FeatureKey(ITEM, "lift")
HISTORY_LENGTH = FeatureKey(USER, "items")
STEP_COUNT = FeatureKey(USER, "steps")
BASELINE_RATING = FeatureKey(BASELINE, "rating")
USER_BIAS = FeatureKey(BASELINE, "user")
ITEM_BIAS = FeatureKey(BASELINE, "item")
ITEM_BIAS_DEVIATION = FeatureKey(BASELINE, "spread")


@cache
def make_score_key(member: str) -> FeatureKey:
    return FeatureKey(member, "score")


@cache
def make_relative_score_key(member: str) -> FeatureKey:
    """Return the key of `member`'s score as a share of its highest score for the user."""
    return FeatureKey(member, "share")


def index_by_stored_name(features: Features) -> dict[str, FeatureKey]:
    return {key.stored_name: key for key in features}


def stack_features(features: Features, stored_names: Sequence[str]) -> Array:
    """Return the matrix features × candidates, with one row for each of `stored_names`."""
    keys = index_by_stored_name(features)
    return np.array([features[keys[name]] for name in stored_names])
