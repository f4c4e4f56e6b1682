"""The ranker's features from user attributes. They are named by column and category, never by position."""

from collections.abc import Sequence
from typing import NamedTuple

from recsys_spark.dataset.attributes import Attributes
from recsys_spark.models.ensemble.feature_keys import USER, FeatureKey

MAX_LEVELS = 8  # the most frequent categories of a column that get a one-hot feature
UNKNOWN_LEVEL = -1


class AttributeSelector(NamedTuple):
    column_index: int
    level: int | None = None  # the category's index, for a one-hot feature


def plan_user_features(
    attributes: Attributes | None, stored_names: Sequence[str] | None
) -> dict[FeatureKey, AttributeSelector]:
    """Return the features to train on or, given the `stored_names` that trees read, those that `attributes` has."""
    if attributes is None:
        return {}
    plan = {}
    for column_index, column in sorted(enumerate(attributes.names), key=lambda entry: entry[1]):
        if column in attributes.numbers:
            plan[FeatureKey(USER, f"number {column}")] = AttributeSelector(column_index)
            continue
        categories = attributes.categories[column][: MAX_LEVELS if stored_names is None else None]
        levels = {category: level for level, category in enumerate(categories)}
        prefix = _make_category_key(column, "").stored_name
        trained_categories = [name.removeprefix(prefix) for name in stored_names or () if name.startswith(prefix)]
        for category, level in (dict.fromkeys(trained_categories, UNKNOWN_LEVEL) | levels).items():
            plan[_make_category_key(column, category)] = AttributeSelector(column_index, level)
    if stored_names is None:
        return plan
    for column_index in range(len(attributes.names)):  # Trees of format 2 name columns by position.
        plan[FeatureKey(USER, f"attribute {column_index}")] = AttributeSelector(column_index)
    return {key: selector for key, selector in plan.items() if key.stored_name in stored_names}


def _make_category_key(column: str, category: str) -> FeatureKey:
    return FeatureKey(USER, f"category {column}={category}")
