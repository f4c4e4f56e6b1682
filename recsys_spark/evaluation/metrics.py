"""Ranking and rating metrics, as sums over users that are additive across blocks and folds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from recsys_spark.evaluation.ties import TopK
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.lists import FALLBACK
from recsys_spark.kernels.ndcg import compute_ideal_dcg

HISTORY_GROUPS = {"0": 0, "1-4": 1, "5-19": 5, "20-99": 20, "100+": 100}  # the minimum length per group
POPULARITY_GROUPS = ("head", "middle", "tail", "new")  # the first three each cover a third of the training pairs
REPEAT_GROUPS = ("repeat", "new")
Z_95 = 1.96  # the normal quantile for 95% confidence intervals

MetricKey = tuple[str, str, str]  # the grouping of users or items, the group, and the metric


@dataclass
class MetricSums:
    """Sufficient statistics of metrics of the form Σa / Σb, with a numerator a and a denominator b per user.

    For each metric, `values` has the user count, Σa, Σb, Σa², Σab and Σb².
    """

    values: dict[MetricKey, Array] = field(default_factory=dict)

    by_user: dict[str, list[Array]] = field(default_factory=dict)  # per-user numerators, for paired tests

    def __add__(self, other: MetricSums) -> MetricSums:
        values = {key: np.add(self.values.get(key, 0), other.values.get(key, 0)) for key in self.values | other.values}
        return MetricSums(
            values,
            {key: self.by_user.get(key, []) + other.by_user.get(key, []) for key in self.by_user | other.by_user},
        )

    def get_user_scores(self, metric: str) -> Array:
        """Return `metric` for each scored user, in an order that all models share."""
        return np.concatenate(self.by_user.get(metric) or [np.empty(0)])

    def record_metric(self, grouping: str, group: str, metric: str, numerators: Array, denominators: Array) -> None:
        """Store the sums of `metric` for `group` of `grouping`, over the users with positive `denominators`."""
        is_included = denominators > 0
        a = numerators[is_included].astype(float)
        b = denominators[is_included].astype(float)
        if len(a):
            self.values[grouping, group, metric] = np.array([len(a), a.sum(), b.sum(), a @ a, a @ b, b @ b])

    def record_by_history_length(
        self, history_lengths: Array, metric: str, numerators: Array, denominators: Array
    ) -> None:
        """Store the sums of `metric` over all users, and for each of HISTORY_GROUPS by `history_lengths`."""
        self.record_metric("all", "all", metric, numerators, denominators)
        if metric in ("ndcg", "rmse"):
            self.by_user[metric] = [numerators[denominators > 0].astype(np.float32)]
        user_groups = np.searchsorted(list(HISTORY_GROUPS.values()), history_lengths, "right") - 1
        for group_index, name in enumerate(HISTORY_GROUPS):
            self.record_metric("history", name, metric, numerators, denominators * (user_groups == group_index))

    def iter_rows(self) -> Iterator[tuple[str, str, str, float, float, float, int]]:
        """Yield (grouping, group, metric, value, low, high, user count) for each metric.

        `low` and `high` bound the 95% confidence interval, with users as the independent units.
        """
        for key, (user_count, sum_a, sum_b, sum_aa, sum_ab, sum_bb) in self.values.items():
            ratio = sum_a / sum_b
            squared_residuals = max(sum_aa - 2 * ratio * sum_ab + ratio**2 * sum_bb, 0)
            standard_error = np.sqrt(squared_residuals * user_count / max(user_count - 1, 1)) / sum_b
            estimates = np.maximum([ratio, ratio - Z_95 * standard_error, ratio + Z_95 * standard_error], 0)
            value, low, high = (np.sqrt(estimates) if key[2] == "rmse" else estimates).tolist()
            interval = (low, high) if user_count > 1 else (value, value)
            yield *key, value, *interval, int(user_count)


def assign_popularity_groups(item_counts: Array) -> Array:
    """Return each item's index in POPULARITY_GROUPS, from its training interaction count in `item_counts`."""
    order = np.argsort(-item_counts, kind="stable")
    item_groups = np.empty(len(item_counts), np.int8)
    item_groups[order] = np.minimum(3 * (np.cumsum(item_counts[order]) - item_counts[order]) // item_counts.sum(), 2)
    return np.where(item_counts > 0, item_groups, 3)


def compute_ranking_metrics(
    lists: Block, relevant: Block, history_lengths: Array, k: int, item_groups: Array, novelty: Array
) -> MetricSums:
    """Return the ranking metrics over users with a history and a relevant item, and separately for cold start users.

    Args:
        lists: The ranked items of each user.
        relevant: The relevant test items of each user.
        history_lengths: The history length of each user.
        k: The rank cutoff.
        item_groups: Each item's index in POPULARITY_GROUPS.
        novelty: Each item's novelty.
    """
    is_evaluated = (relevant.lengths > 0) & (history_lengths > 0)
    sums = MetricSums()
    top_k = TopK(lists, k)
    is_hit = relevant.contains_entries(lists)
    hits = top_k.compute_sum(is_hit)
    hit_rate, reciprocal_rank = top_k.compute_first_hit(is_hit)
    values_by_metric = {
        "ndcg": _compute_ndcg(top_k, relevant),
        "precision": hits / k,
        "recall": divide_or_zero(hits, relevant.lengths),
        "map": divide_or_zero(top_k.compute_precision_sum(is_hit), np.minimum(relevant.lengths, k)),
        "mrr": reciprocal_rank,
        "hit_rate": hit_rate,
    }
    for metric, values in values_by_metric.items():
        sums.record_by_history_length(history_lengths, metric, values, is_evaluated)
        sums.record_metric("users", "new", metric, values, (relevant.lengths > 0) & (history_lengths == 0))
    for metric, values in (
        ("novelty", novelty[lists.cols]),
        ("fallback_share", lists.entry_values["source"] == FALLBACK),
    ):
        sums.record_by_history_length(
            history_lengths, metric, top_k.compute_sum(values), np.minimum(lists.lengths, k) * is_evaluated
        )
    for group_index, name in enumerate(POPULARITY_GROUPS):
        relevant_counts = relevant.sum_by_row(item_groups[relevant.cols] == group_index)
        group_hits = top_k.compute_sum(is_hit & (item_groups[lists.cols] == group_index))
        sums.record_metric(
            "popularity",
            name,
            "recall",
            divide_or_zero(group_hits, relevant_counts),
            is_evaluated & (relevant_counts > 0),
        )
    return sums


def compute_repeat_metrics(lists: Block, relevant: Block, histories: Block, k: int) -> MetricSums:
    """Return nDCG and recall of `lists` at `k`, separately for `relevant` items in `histories` and for the others."""
    sums = MetricSums()
    is_repeat = histories.contains_entries(relevant)
    top_k = TopK(lists, k)
    for name, is_in_group in zip(REPEAT_GROUPS, (is_repeat, ~is_repeat), strict=True):
        group_relevant = relevant.filter_entries(is_in_group)
        is_evaluated = (group_relevant.lengths > 0) & (histories.lengths > 0)
        sums.record_metric("repeats", name, "ndcg", _compute_ndcg(top_k, group_relevant), is_evaluated)
        sums.record_metric(
            "repeats",
            name,
            "recall",
            divide_or_zero(top_k.compute_sum(group_relevant.contains_entries(lists)), group_relevant.lengths),
            is_evaluated,
        )
    return sums


def _compute_ndcg(top_k: TopK, relevant: Block) -> Array:
    ideal_dcg = compute_ideal_dcg(relevant.to_vectors(np.ones(len(relevant.cols))), top_k.k)
    return divide_or_zero(top_k.compute_dcg(relevant.contains_entries(top_k.lists)), ideal_dcg)


def compute_rating_metrics(
    predicted: Block, test_ratings: Block, history_lengths: Array, item_groups: Array
) -> MetricSums:
    """Return RMSE and MAE of `predicted` against `test_ratings`, including unknown users and items.

    The metrics are also grouped by the users' `history_lengths` and by the popularity groups in `item_groups`.
    """
    errors = predicted.entry_values["value"].astype(float) - test_ratings.entry_values["rating"]
    sums = MetricSums()
    for metric, values in (("rmse", errors**2), ("mae", np.abs(errors))):
        sums.record_by_history_length(history_lengths, metric, test_ratings.sum_by_row(values), test_ratings.lengths)
        for group_index, name in enumerate(POPULARITY_GROUPS):
            is_in_group = item_groups[test_ratings.cols] == group_index
            sums.record_metric(
                "popularity",
                name,
                metric,
                test_ratings.sum_by_row(values * is_in_group),
                test_ratings.sum_by_row(is_in_group),
            )
    return sums
