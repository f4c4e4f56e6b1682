"""Feature extraction: from scored candidates to the ranker's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from recsys_spark.dataset.attributes import Attributes
from recsys_spark.dataset.baseline import Baseline
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.weighting import compute_event_amounts
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.models.ensemble import feature_keys as keys
from recsys_spark.models.ensemble.candidates import Candidates
from recsys_spark.models.ensemble.feature_keys import FeatureKey, Features
from recsys_spark.models.ensemble.item_features import compute_attribute_features, compute_item_features
from recsys_spark.models.ensemble.pair_features import compute_pair_features
from recsys_spark.models.ensemble.sequence_features import (
    compute_basket_features,
    compute_step_features,
    weight_recent_items,
)
from recsys_spark.models.ensemble.snapshots import ItemSnapshots
from recsys_spark.models.ensemble.user_features import AttributeSelector, plan_user_features
from recsys_spark.settings import Objective

MISSING_ATTRIBUTE = -1e5


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Holds what the features of all candidates share. Tasks receive it, so it holds no `Blocks`."""

    feedback: Feedback
    item_keys: list[FeatureKey]
    item_values: Array  # features × snapshots × items
    snapshot_indices: Array | None  # by user; None means the first snapshot
    baseline: Baseline | None  # for predicting ratings
    item_attributes: Attributes | None  # with numbers as quantile ranks
    user_selectors: dict[FeatureKey, AttributeSelector]
    allows_repeats: bool  # whether the ranker reads the earlier events of a pair
    user_attributes: Array | None = None  # users × columns

    @classmethod
    def from_dataset(
        cls, data: Dataset, objective: Objective, snapshots: ItemSnapshots, stored_names: Sequence[str] | None = None
    ) -> FeatureExtractor:
        """Return an extractor for training or, given the `stored_names` that trees read, for inference."""
        snapshot_features = [
            compute_item_features(data, popularity, activity)
            for popularity, activity in zip_longest(snapshots.popularities, snapshots.activities)
        ]
        item_keys = list(snapshot_features[0])
        attributes = data.item_features.attributes if objective == "ranking" else None
        if attributes:
            ranks = attributes.to_quantile_ranks(attributes.get_rows(np.arange(len(data.items))))
            attributes = replace(attributes, values=ranks)
        return cls(
            feedback=data.feedback,
            item_keys=item_keys,
            item_values=np.array([[features[key] for features in snapshot_features] for key in item_keys], np.float32),
            snapshot_indices=snapshots.index_by_user,
            baseline=data.stats.baseline if objective == "rating" else None,
            item_attributes=attributes,
            user_selectors=plan_user_features(data.user_attributes, stored_names),
            allows_repeats=(
                data.settings.seen != "all"
                if stored_names is None
                else any(name.startswith(keys.PAIR) for name in stored_names)
            ),
        )

    def with_users(self, users: UserBatch) -> FeatureExtractor:
        return replace(self, user_attributes=users.get_attributes())

    def extract_features(self, candidates: Candidates) -> Features:
        """Return the float32 features of `candidates`. Their order decides which ones each tree samples."""
        pairs = candidates.pairs
        snapshots = 0 if self.snapshot_indices is None else pairs.repeat_per_entry(self.snapshot_indices[pairs.rows])
        features = dict(zip(self.item_keys, self.item_values[:, snapshots, pairs.cols], strict=True))
        features[keys.HISTORY_LENGTH] = pairs.repeat_per_entry(candidates.histories.lengths)
        baseline_ratings: Any = 0.0
        if self.baseline:
            baseline_ratings = self.baseline.predict(candidates.histories, pairs)
            features[keys.BASELINE_RATING] = baseline_ratings
            features[keys.USER_BIAS] = baseline_ratings - self.baseline.mean - features[keys.ITEM_BIAS]
        features |= _compute_member_features(candidates, baseline_ratings)
        if self.item_attributes:
            liked = to_weight_vectors(candidates.histories)
            liked = liked.filter_entries(liked.entry_values["value"] > 0)
            features |= compute_attribute_features(self.item_attributes, liked, pairs)
        features |= self._compute_user_features(pairs)
        if candidates.events is not None:
            features |= self._compute_event_features(candidates.events, pairs)
        return {key: values.astype(np.float32, copy=False) for key, values in features.items()}

    def _compute_event_features(self, events: Block, pairs: Block) -> Features:
        features = compute_pair_features(events, pairs, self.feedback) if self.allows_repeats else {}
        if not self.feedback.has_timestamps:
            return features
        events = events.filter_entries(compute_event_amounts(self.feedback, events) > 0)
        features |= compute_step_features(events, pairs)
        if self.allows_repeats:
            features |= compute_basket_features(events, pairs)
        if self.item_attributes:
            features |= compute_attribute_features(self.item_attributes, weight_recent_items(events), pairs, "recent ")
        return features

    def _compute_user_features(self, pairs: Block) -> Features:
        if self.user_attributes is None:
            return {}
        attributes = np.nan_to_num(self.user_attributes[pairs.rows], nan=MISSING_ATTRIBUTE)
        return {
            key: pairs.repeat_per_entry(attributes[:, column] if level is None else attributes[:, column] == level)
            for key, (column, level) in self.user_selectors.items()
        }


def _compute_member_features(candidates: Candidates, baseline_ratings: Array | float) -> Features:
    """Return each member's score less `baseline_ratings`, and where known its share of the member's highest."""
    features = {}
    for member, scores in candidates.scores.items():
        residuals = np.where(np.isnan(scores), np.float32(0), scores - baseline_ratings)
        features[keys.make_score_key(member)] = residuals
        if member in candidates.max_scores:
            max_scores = candidates.pairs.repeat_per_entry(np.maximum(candidates.max_scores[member], 0))
            features[keys.make_relative_score_key(member)] = divide_or_zero(residuals, max_scores)
            features[FeatureKey(member, "best")] = max_scores
    return features
