"""Demographic filtering: a ridge regression of w on one-hot user attributes, added to the item's mean.

Numeric attributes are binned by quantile. Effects are stored as factors on popularity, so they can follow a trend.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from recsys_spark.dataset.attributes import QUANTILE_COUNT, Attributes
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.factors import multiply_transposed_dense
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm, Explainer
from recsys_spark.models.base import FitContext, ScoringContext
from recsys_spark.settings import ModelSettings

BIN_COUNT = 8
MIN_USERS_PER_LEVEL = 5
MAX_COLUMNS = 256
MAX_LIFT_VALUES = 2**25  # items × columns
PENALTIES = 2.0 ** np.arange(1, 17)


class ByAttributes(Algorithm[ModelSettings]):
    """Demographic filtering: a regression on user attributes, for cold-start users."""

    name = "attributes"
    reason_kind = "attribute"

    columns: Array  # for each one-hot column, its attribute and its level
    level_shares: Array  # the fraction of users with each level
    lifts: Array  # items × columns
    base_popularity: Array  # the popularity that the lifts apply to

    @classmethod
    def fit(cls, task: FitContext[ModelSettings]) -> Self:
        data = task.data
        attributes = task.data.user_attributes
        assert attributes is not None
        levels = _discretize_attributes(attributes, attributes.values)
        is_active = data.stats.user_counts > 0
        item_count = len(data.items)
        level_counts = [
            (attribute_index, level, count)
            for attribute_index, column in enumerate(levels[is_active].T)
            for level, count in zip(*np.unique(column[column >= 0], return_counts=True), strict=True)
        ]
        level_counts = sorted(
            (level_count for level_count in level_counts if level_count[2] >= MIN_USERS_PER_LEVEL),
            key=lambda level_count: -level_count[2],
        )
        max_columns = max(min(MAX_COLUMNS, MAX_LIFT_VALUES // item_count), BIN_COUNT)
        selected = np.array(level_counts[:max_columns], np.int64).reshape(-1, 3)
        columns = selected[:, :2]
        level_shares = (selected[:, 2] / is_active.sum()).astype(np.float32)

        def compute_sums(histories: Block) -> tuple[Array, Array, Array, float]:
            centered = _encode_one_hot(levels[histories.rows], columns) - level_shares
            features = centered * (histories.lengths > 0)[:, None]
            weights = histories.entry_values["weight"]
            return (
                features.T.astype(float) @ features,
                multiply_transposed_dense(histories, weights, features, item_count),
                histories.sum_by_column(item_count, weights),
                float(weights @ weights),
            )

        gram, moments, totals, sum_of_squares = data.histories.reduce(compute_sums)
        means = totals / is_active.sum()
        effects = _solve_ridge_by_gcv(gram, moments, sum_of_squares - means @ totals, int(is_active.sum()))
        lifts = divide_or_zero(effects, np.maximum(means, 0)[:, None]).astype(np.float32)
        return cls(
            task=task, columns=columns, level_shares=level_shares, lifts=lifts, base_popularity=data.stats.popularity
        )

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        attributes = self.data.user_attributes
        attribute_values = users.get_attributes()
        columns = self.columns
        level_shares = self.level_shares
        assert attributes is not None and attribute_values is not None
        levels = _discretize_attributes(attributes, attribute_values)

        def compute_profiles(histories: Block) -> Block:
            user_levels = levels[histories.rows]
            features = (_encode_one_hot(user_levels, columns) - level_shares) * (user_levels[:, columns[:, 0]] >= 0)
            return Block.of_rows(
                histories.rows, vector=np.hstack([features, features.any(1, keepdims=True)], dtype=np.float32)
            )

        return users.histories.map(compute_profiles)

    def item_side(self) -> Blocks[Block]:
        trend = self.data.pad_items(self.base_popularity / max(self.base_popularity.max(), 1e-30))[:, None]
        return self.data.scatter_items(vector=np.hstack([self.data.pad_items(self.lifts) * trend, trend]))

    def scorer(self) -> Scorer:
        return DenseScorer()

    def build_explainer(self, context: ScoringContext) -> Explainer:
        """Return an explainer that assigns the whole effect of an attribute to the user's level."""
        join = self.get_join(context)
        attribute_indices = self.columns[:, 0]
        column_count = len(self.columns)

        def compute_contributions(users: Block, items: Block, item_indices: Array) -> Block:
            features = users.row_values["vector"]
            contributions = features * items.row_values["vector"][item_indices]
            is_active = features[:, :column_count] > 0
            by_attribute = (
                contributions[:, :column_count] @ (attribute_indices[:, None] == attribute_indices) * is_active
            )
            shares = np.column_stack([by_attribute, contributions.sum(1) - by_attribute.sum(1)])
            is_listed = np.column_stack([is_active, np.ones(len(users), bool)])
            return Block.from_dense(users.rows, shares).filter_entries(is_listed.ravel())

        return join.left, join.right, compute_contributions

    def get_column_labels(self) -> Index:
        attributes = self.data.user_attributes
        assert attributes is not None

        def format_level(name: str, level: int) -> str:
            if name in attributes.categories:
                return f"{name}: {attributes.categories[name][level]}"
            quantiles = attributes.numbers[name][:: QUANTILE_COUNT // BIN_COUNT]
            return f"{name}: {quantiles[level]:g} to {quantiles[level + 1]:g}"

        labels = [format_level(attributes.names[index], level) for index, level in self.columns.tolist()]
        return Index(pa.array([*labels, "popular with all"]))


def _discretize_attributes(attributes: Attributes, values: Array) -> Array:
    """Return the bin of each numeric value and the index of each category, or -1 if it is missing."""
    levels = attributes.to_quantile_ranks(values)
    numeric_count = len(attributes.numbers)
    levels[:, :numeric_count] = np.clip(np.ceil(levels[:, :numeric_count] * BIN_COUNT) - 1, 0, BIN_COUNT - 1)
    return np.nan_to_num(levels, nan=-1).astype(np.int16)


def _encode_one_hot(levels: Array, columns: Array) -> Array:
    return (levels[:, columns[:, 0]] == columns[:, 1]).astype(np.float32)


def _solve_ridge_by_gcv(gram: Array, moments: Array, sum_of_squares: float, user_count: int) -> Array:
    """Return the items × columns coefficients, with the penalty chosen by generalized cross-validation."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    rotated_moments = moments @ eigenvectors.astype(np.float32)
    divisors = eigenvalues + PENALTIES[:, None]
    squared_norms = np.square(rotated_moments).sum(0, dtype=float)
    errors = sum_of_squares - (squared_norms * (2 / divisors - eigenvalues / divisors**2)).sum(1)
    degrees_of_freedom = np.maximum(user_count - 1 - (eigenvalues / divisors).sum(1), 1e-9)
    return (rotated_moments / divisors[np.argmin(errors / degrees_of_freedom**2)]).astype(
        np.float32
    ) @ eigenvectors.T.astype(np.float32)
