"""Learning to rank: fitting the linear ranker and the gradient-boosted trees to `RankingExamples`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.hashing import RandomStream, hash_uniform_per_entry
from recsys_spark.models.ensemble import feature_keys as keys
from recsys_spark.models.ensemble.examples import RankingExamples
from recsys_spark.models.ensemble.feature_keys import Features
from recsys_spark.models.ensemble.linear import COLD_START_BIAS, COLD_START_CONTEXTS, LinearRanker, Term
from recsys_spark.models.ensemble.ranker import Ranker
from recsys_spark.optimization.boosting import fit_boosted_trees
from recsys_spark.optimization.regression import Optimum, compute_list_weights, sigmoid

TREE_COUNT = 100
NEGATIVES_PER_POSITIVE = 6  # among the candidates that trees are fitted to
MIN_NEGATIVE_COUNT = 50_000
MAX_LINEAR_LISTS = 3000
ALWAYS_KEPT_MEMBERS = ("buy-again", "attributes")  # They cost next to no time.
MIN_GAIN_SHARE = 0.005  # of the linear ranker's gain in likelihood, which a member must contribute to be kept


def fit_linear_ranker(
    linear: LinearRanker, examples: RankingExamples, cold_examples: RankingExamples | None, drop_members: bool
) -> LinearRanker:
    """Fit `linear` to the cold-start items of `cold_examples`, and then to `examples`.

    With `drop_members`, the result leaves out the members that contribute too little.
    """
    if not linear.predicts_ratings:
        scales = {member: _compute_score_scale(examples.features, member) for member in linear.members}
        linear = replace(linear, score_scales=scales)
        examples = examples.sample_lists_with_hits(MAX_LINEAR_LISTS)
        cold_examples = cold_examples and cold_examples.sample_lists_with_hits(MAX_LINEAR_LISTS)
    if cold_examples and not len(cold_examples.lists.cols):
        cold_examples = None
    cold_start_members = linear.content_members
    if cold_examples:
        linear, optimum = linear.fit_weights(cold_examples.lists, cold_examples.features, cold_start=True)
        cold_start_members = select_useful_members(optimum, linear.content_members, required=())
    linear, optimum = linear.fit_weights(examples.lists, examples.features, cold_start=False)
    if not drop_members:
        return linear
    useful_members = select_useful_members(optimum, linear.members, [*cold_start_members, *ALWAYS_KEPT_MEMBERS])
    if useful_members == linear.members:
        return linear
    linear = linear.without_members(set(linear.members) - set(useful_members))
    if cold_examples:
        linear = linear.fit_weights(cold_examples.lists, cold_examples.features, cold_start=True)[0]
    return linear.fit_weights(examples.lists, examples.features, cold_start=False)[0]


def select_useful_members(optimum: Optimum, members: list[str], required: Collection[str]) -> list[str]:
    """Backward elimination: drop the member whose removal raises the loss least, while that rise is negligible."""
    members = list(members)
    while len(members) > 1 and (optional_members := [name for name in members if name not in required]):
        removals = {
            name: optimum.drop_weights(np.array([term.source == name for term in optimum.names]))
            for name in optional_members
        }
        weakest = min(removals, key=lambda name: removals[name][1])
        reduced_optimum, loss_increase = removals[weakest]
        expected_noise_gain = (len(optimum.names) - len(reduced_optimum.names)) / 2  # of so many useless terms
        if loss_increase > max(MIN_GAIN_SHARE * optimum.gain, expected_noise_gain):
            break
        members.remove(weakest)
        optimum = reduced_optimum
    return members


def restrict_to_member(linear: LinearRanker, member: str, features: Features) -> LinearRanker:
    """Return a ranker that orders items by `member` alone, and cold-start items as `linear` does."""
    linear = linear.without_members(set(linear.members) - {member, *linear.content_members})
    if member not in linear.members:
        scales = linear.score_scales | {member: _compute_score_scale(features, member)}
        linear = replace(linear, members=[*linear.members, member], score_scales=scales)
    warm_terms = linear.iter_terms(
        features, lambda term: term.context not in COLD_START_CONTEXTS and term != COLD_START_BIAS
    )
    return linear.with_weights({term: 0.0 for term, _ in warm_terms} | {Term(member, "log", "all"): 1.0})


def fit_trees(ranker: Ranker, examples: RankingExamples, seed: int) -> Ranker:
    """Return the calibrated `ranker` with trees that are fitted to its residuals on `examples`."""
    lists = examples.lists
    groups = {*ranker.linear.members, keys.ITEM, keys.USER, keys.PAIR, keys.ATTRIBUTE}
    feature_keys = [key for key in examples.features if key.group in groups and key != keys.ITEM_USER_COUNT]
    targets = lists.entry_values["target"]
    log_odds = ranker.compute_log_odds(examples.features)
    weights = lists.repeat_per_entry(lists.row_values["count"] * compute_list_weights(lists))
    probabilities = _compute_sampling_probabilities(targets, weights * sigmoid(log_odds))
    sample = np.flatnonzero(hash_uniform_per_entry(seed, lists, RandomStream.TREE_TRAINING_ROWS) < probabilities)
    increasing_features = [
        key.stored_name
        for member in ranker.linear.monotone_members
        for key in (keys.make_score_key(member), keys.make_relative_score_key(member))
    ]
    forest = fit_boosted_trees(
        [key.stored_name for key in feature_keys],
        np.array([examples.features[key][sample] for key in feature_keys]),
        targets[sample],
        (weights / probabilities)[sample],
        log_odds[sample],
        TREE_COUNT,
        seed,
        increasing_features,
    )
    return replace(ranker, forest=forest)


def _compute_sampling_probabilities(targets: Array, gradients: Array) -> Array:
    """Return 1 for each positive example. Negative ones are sampled, more often where `gradients` is large."""
    sampling_rate = max(NEGATIVES_PER_POSITIVE * int((targets > 0).sum()), MIN_NEGATIVE_COUNT) / len(targets)
    return np.where(targets > 0, 1, np.minimum(sampling_rate * (1 + gradients / gradients.mean()) / 2, 1))


def _compute_score_scale(features: Features, member: str) -> float:
    """Return the mean absolute value of `member`'s non-zero scores, to five digits."""
    scores = features[keys.make_score_key(member)]
    return float(f"{np.abs(scores[scores != 0]).mean():.5g}") if scores.any() else 1.0
