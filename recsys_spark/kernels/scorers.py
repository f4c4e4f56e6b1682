"""Scorers, which compute the score of a left row and a right row.

Rows come as blocks. Their `offset`, if they have one, is added to each of their scores.
A pair without evidence scores NaN.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.kernels import sparse
from recsys_spark.kernels.block import Array, Block, divide_or_zero, sort_by_counting
from recsys_spark.kernels.dot_scan import MAX_LEADING_COLUMNS, DotScan, scan_dot_tile
from recsys_spark.kernels.mask import MAX_SINGLE_REQUEST_ROWS, MaskArrays
from recsys_spark.kernels.request_scan import compute_all_dots, gather_pair_scores, get_inverted_index
from recsys_spark.kernels.top_k import ReverseBuffers, TopKBuffers, build_ranked_lists, create_buffers, push_candidates

TILE = 2048  # right rows whose sums stay in the processor's nearest cache
MIN_POSTINGS_PER_TILE = 12  # with fewer, looking a column up costs more than a wider tile's cache misses
UNBOUNDED = (-np.inf, np.inf)


class Scorer(Protocol):
    def scan_top_k(self, left: Block, right: Block, rules: MaskArrays, buffers: TopKBuffers) -> None:
        """Push the score of every right row to the buffer of every left row."""

    def score_pairs(self, left: Block, right: Block, pairs: Block, out: Array) -> None:
        """Write into `out` the score of each entry of `pairs` whose column is a row of `right`."""

    def compute_contributions(self, left: Block, right: Block, right_indices: Array) -> Block:
        """Decompose the score of each `left` row with the `right` row at its index in `right_indices`.

        The result has a row for each left row, with the features as columns and their contributions as `value`.
        """


@cached
def get_offsets(block: Block) -> Array:
    offsets = block.row_values.get("offset")
    return np.zeros(len(block), np.float32) if offsets is None else offsets.astype(np.float32)


@dataclass(frozen=True)
class SparseScorer(Cacheable):
    """Σ x·y over the n shared columns, divided as `kind` says, times n / (n + shrinkage)."""

    kind: int = sparse.SUM
    shrinkage: float = 0.0
    damping: float = 0.0  # added to a sum of weights before dividing by it
    min_overlap: int = 1
    min_score: float = -np.inf
    scale: tuple[float, float] = UNBOUNDED

    @property
    @cached
    def formula(self) -> sparse.Formula:
        numbers = (self.shrinkage, self.damping, self.min_overlap, self.min_score, *self.scale)
        return sparse.Formula(self.kind, *np.array(numbers, np.float32))

    @property
    def is_dot_product(self) -> bool:
        return self.kind == sparse.SUM and not self.shrinkage and self.min_overlap == 1

    def scan_top_k(self, left: Block, right: Block, rules: MaskArrays, buffers: TopKBuffers) -> None:
        if not len(left.cols) or not len(right.cols):
            return
        is_single_request = len(left) <= MAX_SINGLE_REQUEST_ROWS
        if is_single_request and self.is_dot_product:
            scores = self._get_all_dots(left, right)
            for row in range(len(scores)):
                push_candidates(buffers, rules, row, right.rows, scores[row], 0, len(right))
            return
        roles, unused = np.full(len(left), sparse.LEFT_ONLY, np.int8), ReverseBuffers(create_buffers(0, 1), left.rows)
        if is_single_request:
            known = left.filter_entries(left.cols < right.width)
            sides = (known.to_csr(), get_offsets(left), get_inverted_index(right), right.rows, get_offsets(right))
            sparse.scan_tile(*sides, self.formula, rules, buffers, roles, unused)
            return
        if dot_scan := self._plan_dot_scan(left, right):
            size = dot_scan.tile_size
        else:
            mean_posting_length = right.sum_by_column(left.width)[left.cols].mean()
            count = int(np.clip(mean_posting_length / MIN_POSTINGS_PER_TILE, 1, -(-len(right) // TILE)))
            size = -(-len(right) // count)
        for start in range(0, len(right), size):
            self._scan_tile(left, right.slice_rows(start, start + size), dot_scan, rules, buffers, roles, unused)

    def _plan_dot_scan(self, left: Block, right: Block, max_dense_width: float = np.inf) -> DotScan | None:
        return DotScan.create_plan(left, right, max_dense_width) if self.is_dot_product else None

    def _get_all_dots(self, left: Block, right: Block) -> Array:
        """Return the scores [left rows, right rows] of a single request. `left` keeps them for `score_pairs`."""
        sides = (left, get_offsets(left), right, get_offsets(right))
        return left.cached_values.get_or_compute((self, right.cached_values), compute_all_dots, *sides, self.formula)

    def scan_symmetric(self, left: Block, right: Block, rules: MaskArrays, buffers: TopKBuffers) -> Iterator[Block]:
        """Score this block's half of the pairs of a side with itself, and yield what that finds for the right rows.

        Pairs of tiles are assigned by the parity of their indices, which balances the load.
        """
        left_tiles = left.rows // TILE
        dot_scan = self._plan_dot_scan(left, right, MAX_LEADING_COLUMNS)
        shared_roles = (
            np.where(rules.allowed[left.rows], sparse.BOTH, sparse.LEFT_ONLY) if len(rules.allowed) else sparse.BOTH
        )
        for right_tile in np.unique(right.rows // TILE):
            tile = right.slice_row_range(right_tile * TILE, (right_tile + 1) * TILE)
            shared = np.where((left_tiles + right_tile) % 2 == (left_tiles < right_tile), shared_roles, sparse.SKIP)
            roles = np.where(left_tiles == right_tile, sparse.LEFT_ONLY, shared).astype(np.int8)
            reverse_buffers = ReverseBuffers(create_buffers(len(tile), buffers.k), left.rows)
            # A row that is on the left too needs only the scores that its buffer there would accept.
            left_indices = left.find_rows(tile.rows)
            reverse_buffers.buffers.thresholds[left_indices >= 0] = buffers.thresholds[left_indices[left_indices >= 0]]
            self._scan_tile(left, tile, dot_scan, rules, buffers, roles, reverse_buffers)
            yield build_ranked_lists(reverse_buffers.buffers, tile.rows)

    def _scan_tile(
        self,
        left: Block,
        tile: Block,
        dot_scan: DotScan | None,
        rules: MaskArrays,
        buffers: TopKBuffers,
        roles: Array,
        reverse_buffers: ReverseBuffers,
    ) -> None:
        if not len(tile.cols):
            return
        arguments = (tile.rows, get_offsets(tile), self.formula, rules, buffers, roles, reverse_buffers)
        if dot_scan:
            scan_dot_tile(dot_scan.left, get_offsets(left), dot_scan.split_tile(tile), *arguments)
        else:
            inverted = sparse.build_inverted_index(tile.to_csr(), max(left.width, tile.width))
            sparse.scan_tile(left.to_csr(), get_offsets(left), inverted, *arguments)

    def score_pairs(self, left: Block, right: Block, pairs: Block, out: Array) -> None:
        right_indices = right.find_rows(pairs.cols)
        if (self, right.cached_values) in left.cached_values:
            gather_pair_scores(self._get_all_dots(left, right), pairs.indptr, right_indices, out)
            return
        width = max(left.width, right.width)
        sides, formula = (left.to_csr(), get_offsets(left), right.to_csr(), get_offsets(right)), self.formula
        # A pair costs the length of the row that is walked through, so that should be the shorter one.
        if (
            len(left) <= MAX_SINGLE_REQUEST_ROWS
            or left.lengths @ pairs.lengths >= right.lengths[right_indices[right_indices >= 0]].sum()
        ):
            sparse.score_listed_pairs(*sides, width, formula, pairs.indptr, right_indices, out)
            return
        indptr, order = sort_by_counting(np.where(right_indices < 0, len(right), right_indices), len(right) + 1)
        order, swapped = (
            order[: indptr[-2]],
            {sparse.LEFT_WEIGHTS: sparse.RIGHT_WEIGHTS, sparse.RIGHT_WEIGHTS: sparse.LEFT_WEIGHTS},
        )
        scores, formula = np.empty(len(order), np.float32), formula._replace(kind=swapped.get(self.kind, self.kind))
        sparse.score_listed_pairs(
            *sides[2:],
            *sides[:2],
            width,
            formula,
            indptr[:-1],
            pairs.entry_row_indices[order].astype(right_indices.dtype),
            scores,
        )
        out[order] = scores

    def compute_contributions(self, left: Block, right: Block, right_indices: Array) -> Block:
        entries = right.find_entries(left, right_indices)
        shared = left.filter_entries(entries >= 0)
        x, y = shared.entry_values["value"].astype(float), right.entry_values["value"][entries[entries >= 0]]
        divisors = {
            sparse.SUM: lambda: 1.0,
            sparse.CORRELATION: lambda: np.sqrt(shared.sum_by_row(x * x) * shared.sum_by_row(y * y)),
            sparse.LEFT_WEIGHTS: lambda: shared.sum_by_row(np.abs(x)) + self.damping,
            sparse.RIGHT_WEIGHTS: lambda: shared.sum_by_row(np.abs(y)) + self.damping,
        }[self.kind]()
        factors = divide_or_zero(shared.lengths, (shared.lengths + self.shrinkage) * divisors)
        return shared.to_vectors(x * y * shared.repeat_per_entry(factors))
