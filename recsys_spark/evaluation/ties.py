"""Ranked lists with ties, whose metrics are expected values over all orders of the tied items.

The formulas follow from drawing the items of each tie group without replacement.
"""

from __future__ import annotations

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import hash_uniform_per_entry

IS_TIED = "is_tied"  # per entry: whether it ties with the previous entry. Lists without this value have no ties.


def rank_with_ties(lists: Block, keys: list[Array], k: int, seed: int) -> Block:
    """Sort each list by `keys`, ascending and most significant first, and set IS_TIED.

    Keep the top `k` entries and all that tie with the last of them. Tied entries are in a seeded random order.
    """
    order = np.lexsort([hash_uniform_per_entry(seed, lists), *reversed(keys), lists.entry_row_indices])
    is_tied = lists.indices_in_row > 0
    for key in keys:
        is_tied &= key[order] == np.roll(key[order], 1)
    ranked = lists.permute_entries(order).with_entry_values(**{IS_TIED: is_tied})
    return ranked.filter_entries(ranked.indices_in_row - TopK(ranked, k).indices_in_group < k)


class TopK:
    """Expected values over the first `k` positions of `lists`. Arguments have a value per entry, results per list."""

    def __init__(self, lists: Block, k: int) -> None:
        self.lists = lists
        self.k = k
        self.ranks = lists.indices_in_row + 1
        is_group_start = ~lists.entry_values.get(IS_TIED, np.zeros(len(lists.cols), bool))
        self.group_indices = np.cumsum(is_group_start) - 1
        self.group_starts = np.flatnonzero(is_group_start)[self.group_indices]
        self.group_sizes = np.bincount(self.group_indices)[self.group_indices]
        self.indices_in_group = np.arange(len(lists.cols)) - self.group_starts

    def compute_sum(self, values: Array) -> Array:
        """Return the sum of `values` over the top `k` entries."""
        return self._sum_top(self._sum_groups(values) / self.group_sizes)

    def compute_dcg(self, gains: Array) -> Array:
        """Return the discounted cumulative gain: the sum of `gains` / log2(rank + 1) over the top `k` entries."""
        return self._sum_top(self._sum_groups(gains) / self.group_sizes / np.log2(self.ranks + 1))

    def compute_precision_sum(self, is_hit: Array) -> Array:
        """Return the sum of the precision at each hit, which is the numerator of average precision."""
        group_hits = self._sum_groups(is_hit)
        hits_before_group = self._sum_preceding(is_hit)[self.group_starts]
        tied_hits_before = self.indices_in_group * (group_hits - 1) / np.maximum(self.group_sizes - 1, 1)
        return self._sum_top(group_hits / self.group_sizes * (hits_before_group + tied_hits_before + 1) / self.ranks)

    def compute_first_hit(self, is_hit: Array) -> tuple[Array, Array]:
        """Return the probability of any hit, and the reciprocal rank of the first."""
        hazard = np.minimum(self._sum_groups(is_hit) / (self.group_sizes - self.indices_in_group), 1)
        is_certain = hazard == 1
        log_survival = self._sum_preceding(np.log1p(-np.where(is_certain, 0, hazard)))
        probabilities = hazard * np.exp(log_survival) * (self._sum_preceding(is_certain) == 0)
        return self._sum_top(probabilities), self._sum_top(probabilities / self.ranks)

    def _sum_top(self, values: Array) -> Array:
        return self.lists.sum_by_row(values * (self.ranks <= self.k))

    def _sum_groups(self, values: Array) -> Array:
        """Return, for each entry, the sum of `values` over its tie group."""
        return np.bincount(self.group_indices, values)[self.group_indices]

    def _sum_preceding(self, values: Array) -> Array:
        """Return, for each entry, the sum of `values` over the earlier entries of its list."""
        totals = np.cumsum(values) - values
        return totals - totals[np.arange(len(values)) - self.ranks + 1]
