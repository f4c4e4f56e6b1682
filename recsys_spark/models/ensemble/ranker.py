"""The ranker of an ensemble: the linear score, calibrated to log-odds, plus any gradient-boosted trees.

A ranking score is the probability that the user chooses the item when they return, so it compares across users.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.trees import Forest
from recsys_spark.models.dislikes import find_users_with_dislikes
from recsys_spark.models.ensemble import feature_keys as keys
from recsys_spark.models.ensemble.candidates import Candidates
from recsys_spark.models.ensemble.feature_keys import BASELINE, Features
from recsys_spark.models.ensemble.linear import POPULARITY, LinearRanker, Term
from recsys_spark.optimization.regression import fit_logistic_regression, sigmoid

# In saved models and choices.toml: `source:transform:context` for a term, `member:scale`, and CALIBRATION_NAMES.
StoredWeights = dict[str, float]
CALIBRATION_NAMES = ("chance:score", "chance:history", "chance:one")
MIN_CALIBRATION_SLOPE = 0.01


class Calibration(NamedTuple):
    """log-odds = slope · linear score + history_weight · ln(1 + history length) + intercept"""

    slope: float
    history_weight: float
    intercept: float

    def compute_offsets(self, features: Features) -> Array:
        return self.history_weight * np.log1p(features[keys.HISTORY_LENGTH]) + self.intercept


class ContributionKey(NamedTuple):
    source: str  # a member's name, POPULARITY, BASELINE, or the feature group PAIR or ATTRIBUTE
    column: str = ""


@dataclass(frozen=True, eq=False)
class Ranker:
    linear: LinearRanker
    calibration: Calibration | None = None  # None for ratings, and where there was too little data to learn from
    forest: Forest | None = None

    @classmethod
    def from_stored_weights(cls, linear: LinearRanker, stored: StoredWeights, forest: Forest | None) -> Ranker:
        weights = {Term(*name.split(":")): weight for name, weight in stored.items() if name.count(":") == 2}
        scales = {member: stored[name] for member in linear.members if (name := f"{member}:scale") in stored}
        calibration = (
            Calibration(*map(stored.__getitem__, CALIBRATION_NAMES)) if CALIBRATION_NAMES[0] in stored else None
        )
        return cls(replace(linear, weights=weights, score_scales=scales), calibration, forest)

    def to_stored_weights(self) -> StoredWeights:
        scales = {f"{member}:scale": scale for member, scale in self.linear.score_scales.items()}
        weights = {":".join(term): weight for term, weight in self.linear.weights.items()}
        return scales | weights | dict(zip(CALIBRATION_NAMES, self.calibration or (), strict=False))

    @property
    def needs_max_scores(self) -> bool:
        return any(term.transform == "share" for term in self.linear.weights)

    @property
    def needs_events(self) -> bool:
        return self.forest is not None and any(
            name.startswith(keys.PAIR) or name == keys.STEP_COUNT.stored_name for name in self.forest.feature_names
        )

    def score_candidates(self, candidates: Candidates, features: Features) -> Block:
        """Return the pairs of `candidates` with their scores as `value`, which is NaN where there is no evidence.

        Evidence is a member's score, or an item with interactions for a user who shares an item with another user.
        """
        pairs = candidates.pairs
        is_known = pairs.repeat_per_entry(candidates.is_connected) & (features[keys.ITEM_USER_COUNT] > 0)
        scores = sigmoid(self.compute_log_odds(features)) if self.calibration else self.linear.compute_scores(features)
        if not is_known.all():
            member_scores = np.array(list(candidates.scores.values()))
            has_dislikes = pairs.repeat_per_entry(find_users_with_dislikes(candidates.histories))
            has_score = np.where(has_dislikes, member_scores > 0, ~np.isnan(member_scores)).any(axis=0)
            scores = np.where(is_known | has_score, scores, np.nan)
        return pairs.with_entry_values(**pairs.entry_values | {"value": scores.astype(np.float32, copy=False)})

    def compute_log_odds(self, features: Features) -> Array:
        assert self.calibration is not None
        log_odds = self.calibration.slope * self.linear.compute_scores(features) + self.calibration.compute_offsets(
            features
        )
        if self.forest:  # The trees were trained on no cold-start item.
            tree_scores = self.forest.predict(keys.stack_features(features, self.forest.feature_names))
            log_odds += tree_scores * (features[keys.ITEM_USER_COUNT] > 0)
        return log_odds

    def compute_contributions(self, features: Features) -> dict[ContributionKey, Array]:
        """Return what each source adds to each candidate's score. The contributions sum to the score."""
        linear_terms = self.linear.compute_contributions(features)
        contributions = {ContributionKey(source): values for source, values in linear_terms.items()}
        if self.calibration is None:
            return contributions
        contributions = {key: self.calibration.slope * values for key, values in contributions.items()}
        base_log_odds = self.calibration.compute_offsets(features)
        if self.forest:
            is_warm = features[keys.ITEM_USER_COUNT] > 0
            base_log_odds = base_log_odds + self.forest.base_score * is_warm
            by_feature = self.forest.compute_contributions(keys.stack_features(features, self.forest.feature_names))
            feature_keys = keys.index_by_stored_name(features)
            for name, values in zip(self.forest.feature_names, by_feature * is_warm, strict=True):
                group, _, column = feature_keys[name]
                key = ContributionKey({keys.ITEM: POPULARITY, keys.USER: BASELINE}.get(group, group), column)
                contributions[key] = contributions.get(key, 0) + values
        base_log_odds = base_log_odds + contributions.pop(ContributionKey(BASELINE))
        total = sum(contributions.values(), np.zeros_like(base_log_odds, float))
        secant_slopes = divide_or_zero(sigmoid(base_log_odds + total) - sigmoid(base_log_odds), total)
        probabilities = {key: values * secant_slopes for key, values in contributions.items()}
        return probabilities | {ContributionKey(BASELINE): sigmoid(base_log_odds)}


def calibrate_ranker(linear: LinearRanker, lists: Block, features: Features) -> Ranker:
    """Return `linear` with the calibration that fits the `target` values of `lists`. It changes no list's order."""
    scores = linear.compute_scores(features).astype(float)
    design_matrix = np.array([scores, np.log1p(features[keys.HISTORY_LENGTH]), np.ones(len(scores))]).T
    sample_weights = lists.repeat_per_entry(lists.row_values["count"])
    prior = np.array([0.5, 0, -4 - scores.mean() / 2])
    coefficients = fit_logistic_regression(design_matrix, lists.entry_values["target"], sample_weights, prior)
    coefficients[0] = max(coefficients[0], MIN_CALIBRATION_SLOPE)
    return Ranker(linear, Calibration(*np.round(coefficients, 5).tolist()))
