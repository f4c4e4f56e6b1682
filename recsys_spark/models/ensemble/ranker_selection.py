"""Choosing between the linear ranker, the trees, and the best member alone, by cross-validation."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from recsys_spark.dataset.validation import LIST_LENGTH, ValidationSet
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.models.ensemble.examples import RankingExamples
from recsys_spark.models.ensemble.feature_keys import make_score_key
from recsys_spark.models.ensemble.linear import LinearRanker
from recsys_spark.models.ensemble.ranker import Ranker, calibrate_ranker
from recsys_spark.models.ensemble.ranker_training import MAX_LINEAR_LISTS, fit_trees, restrict_to_member
from recsys_spark.optimization.regression import compute_log_likelihoods

FOLD_COUNT = 4
MIN_LISTS_FOR_ONE_FOLD = 1500  # With fewer, every fold is tested in turn.
# The paired tests, in standard errors. Likelihood separates two rankers on fewer users than nDCG does, so it decides
# unless nDCG differs significantly.
MIN_LIKELIHOOD_Z = 1.0
SIGNIFICANT_Z = 2.0
MIN_MEMBER_Z = 1.0


class RankerComparison(NamedTuple):
    """The sums for each user of the rankers, and of `best_member` alone, which were not fitted to that user."""

    best_member: str
    ndcgs: dict[str, Array]
    log_likelihoods: dict[str, Array]  # of "linear" and "trees"

    def select_winner(self) -> str:
        """Return "linear", "trees" or `best_member`."""
        ndcg_z = _compute_paired_z(self.ndcgs["trees"], self.ndcgs["linear"])
        likelihood_z = _compute_paired_z(self.log_likelihoods["trees"], self.log_likelihoods["linear"])
        are_trees_better = ndcg_z > 0 if abs(ndcg_z) > SIGNIFICANT_Z else likelihood_z > MIN_LIKELIHOOD_Z
        kind = "trees" if are_trees_better else "linear"
        is_member_better = _compute_paired_z(self.ndcgs[self.best_member], self.ndcgs[kind]) > MIN_MEMBER_Z
        return self.best_member if is_member_better else kind


class RankerSelection(NamedTuple):
    ranker: Ranker
    kind: str  # "linear", "trees" or a member's name
    ndcg: dict[str, float]  # of each member and of each ranker that was tried


def select_ranker(
    linear: LinearRanker, examples: RankingExamples, validation: ValidationSet, kind: str, member_ndcg: dict[str, float]
) -> RankerSelection:
    """Return the ranker of the given `kind`, or for "auto" the best, fitted to all `examples`.

    `member_ndcg` covers all members, so the best may be one that `linear` has dropped.
    """
    best_member = kind if kind in member_ndcg else max(member_ndcg, key=member_ndcg.__getitem__)
    ndcg = dict(member_ndcg)
    if kind == "auto":
        kind = "linear"
        if comparison := _cross_validate(linear, examples, validation, best_member):
            # The rankers may have been tested on one fold, so their nDCG is rescaled by the best member's.
            fold_sum = comparison.ndcgs[best_member].sum()
            scale = member_ndcg[best_member] / fold_sum if fold_sum else 1 / len(validation.targets)
            ndcg |= {f"{name} ranker": float(comparison.ndcgs[name].sum() * scale) for name in ("linear", "trees")}
            kind = comparison.select_winner()
    if kind == best_member:
        linear = restrict_to_member(linear, best_member, examples.features)
    ranker = calibrate_ranker(linear, examples.lists, examples.features)
    if kind == "trees":
        ranker = fit_trees(ranker, examples, validation.training.settings.seed)
    return RankerSelection(ranker, kind, ndcg)


def _cross_validate(
    linear: LinearRanker, examples: RankingExamples, validation: ValidationSet, best_member: str
) -> RankerComparison | None:
    """Cross-validate the rankers on `examples`, with folds by user. Return None if a training fold is empty."""
    seed = validation.training.settings.seed
    uses_all_folds = len(examples.lists) < MIN_LISTS_FOR_ONE_FOLD
    folds = (hash_uniform(seed, validation.users.user_indices, RandomStream.RANKER_FOLDS) * FOLD_COUNT).astype(int)
    lists: dict[str, list[Block]] = defaultdict(list)
    log_likelihoods = {name: np.zeros(len(folds)) for name in ("linear", "trees")}
    for fold in range(FOLD_COUNT if uses_all_folds else 1):
        is_test = folds[examples.lists.rows] == fold
        training = examples.filter_lists(~is_test)
        test = examples.filter_lists(is_test)
        if not len(training.lists.cols):
            return None
        fold_linear = linear
        if uses_all_folds:
            sample = training.sample_lists_with_hits(MAX_LINEAR_LISTS)
            fold_linear = linear.fit_weights(sample.lists, sample.features, cold_start=False)[0]
        rankers = {"linear": calibrate_ranker(fold_linear, training.lists, training.features)}
        rankers["trees"] = fit_trees(rankers["linear"], training, seed)
        for name, ranker in rankers.items():
            log_odds = ranker.compute_log_odds(test.features)
            lists[name].append(select_top_k(test.lists.to_vectors(log_odds), LIST_LENGTH))
            log_likelihoods[name][test.lists.rows] = compute_log_likelihoods(test.lists, log_odds)
        member_scores = test.lists.to_vectors(test.features[make_score_key(best_member)])
        lists[best_member].append(select_top_k(member_scores, LIST_LENGTH))

    def sum_by_user(by_example: Array) -> Array:  # The examples of one user are not independent.
        return np.bincount(np.unique(validation.users.user_indices, return_inverse=True)[1], by_example)

    return RankerComparison(
        best_member,
        {name: sum_by_user(validation.compute_example_ndcgs(Block.stack_rows(parts))) for name, parts in lists.items()},
        {name: sum_by_user(values) for name, values in log_likelihoods.items()},
    )


def _compute_paired_z(first: Array, second: Array) -> float:
    """Return the sum of `first - second` in standard errors, under the hypothesis that their means are equal."""
    differences = first - second
    return float(differences.sum() / (np.linalg.norm(differences) or 1))
