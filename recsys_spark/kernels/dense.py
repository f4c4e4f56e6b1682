"""The scorer for rows that are dense vectors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.factors import compute_entry_dots, compute_row_dots
from recsys_spark.kernels.jit import compile_kernel
from recsys_spark.kernels.mask import MAX_SINGLE_REQUEST_ROWS, MaskArrays
from recsys_spark.kernels.scorers import UNBOUNDED, get_offsets
from recsys_spark.kernels.sparse import NO_SCORE
from recsys_spark.kernels.top_k import TopKBuffers, has_candidate, push_candidates, push_rows

LEFT_TILE, RIGHT_TILE = 128, 1024  # their product stays in the second-level cache


@dataclass(frozen=True)
class DenseScorer:
    """x·y for the rows' `vector`s; where right rows also have a `divisor` d, x·y / (x·d + damping).

    A vector of zeros is no evidence. If a left row has entries, their values replace the product for those columns.
    """

    damping: float = 0.0
    scale: tuple[float, float] = UNBOUNDED

    def scan_top_k(self, left: Block, right: Block, rules: MaskArrays, buffers: TopKBuffers) -> None:
        if len(left.cols):
            scores = np.full(len(left.cols), np.nan, np.float32)
            self.score_pairs(left, right, left, scores)
            push_rows(buffers, rules, left.indptr, left.cols, scores)
        left_norms = get_norms(left)
        if len(left) <= MAX_SINGLE_REQUEST_ROWS:
            self._scan_tile(left, left_norms.nonzero()[0], right, rules, buffers)
            return
        for tile, max_norm in _iter_tiles(right):
            can_enter = left_norms > 0
            if "divisor" not in tile.row_values:
                # Norms descend, so the Cauchy-Schwarz bound soon falls below most rows' thresholds.
                upper_bounds = left_norms * max_norm * 1.001 + get_offsets(left) + get_offsets(tile).max()
                can_enter &= np.maximum(upper_bounds, self.scale[0]) >= buffers.thresholds
            self._scan_tile(left, np.flatnonzero(can_enter), tile, rules, buffers)

    def _scan_tile(self, left: Block, row_indices: Array, tile: Block, rules: MaskArrays, buffers: TopKBuffers) -> None:
        """Push the scores of `tile` for the `left` rows at `row_indices`."""
        offsets, replaced = (get_offsets(left), _get_masked_offsets(tile)), tile.find_rows(left.cols)
        for first in range(0, len(row_indices), LEFT_TILE):
            rows = row_indices[first : first + LEFT_TILE]
            x = left.row_values["vector"][rows]
            products = x @ tile.row_values["vector"].T
            if "divisor" in tile.row_values:
                products /= x @ tile.row_values["divisor"].T + np.float32(self.damping)
            _push_tile(
                buffers, rules, products, rows, tile.rows, *offsets, left.indptr, replaced, *map(float, self.scale)
            )

    def score_pairs(self, left: Block, right: Block, pairs: Block, out: Array) -> None:
        positions = right.find_rows(pairs.cols).astype(np.int32)
        is_in_block = positions >= 0
        entries = Block(pairs.rows, pairs.indptr, positions).filter_entries(is_in_block)
        x = left.row_values["vector"]
        products = compute_entry_dots(entries, x, right.row_values["vector"])
        if "divisor" in right.row_values:
            products /= compute_entry_dots(entries, x, right.row_values["divisor"]) + np.float32(self.damping)
        if len(left.cols):
            products = left.lookup_values(pairs.with_entry_values().filter_entries(is_in_block), "value", products)
        offsets = entries.repeat_per_entry(_get_masked_offsets(left)) + _get_masked_offsets(right)[entries.cols]
        out[is_in_block] = np.minimum(np.maximum(products + offsets, self.scale[0]), self.scale[1])

    def compute_contributions(self, left: Block, right: Block, right_indices: Array) -> Block:
        x = left.row_values["vector"].astype(float)
        shares = x * right.row_values["vector"][right_indices]
        if "divisor" in right.row_values:
            shares /= compute_row_dots(x, right.row_values["divisor"][right_indices])[:, None] + self.damping
        if len(left.cols):  # A replacement's difference from the product is spread in proportion.
            pairs, products = Block(left.rows, np.arange(len(left) + 1), right.rows[right_indices]), shares.sum(1)
            differences = left.lookup_values(pairs, "value", products) - products
            shares += abs(shares) * divide_or_zero(differences, abs(shares).sum(1))[:, None]
        return Block.from_dense(left.rows, shares)


@cached
def get_norms(block: Block) -> Array:
    """Return the L2 norm of each row's `vector`."""
    return np.sqrt(compute_row_dots(block.row_values["vector"], block.row_values["vector"]))


@cached
def _get_masked_offsets(block: Block) -> Array:
    """Return the offset of each row, or NaN if its vector is zero."""
    return np.where(get_norms(block) > 0, get_offsets(block), NO_SCORE)


def _iter_tiles(block: Block) -> Iterator[tuple[Block, float]]:
    """Yield tiles of the non-zero rows in descending order of norm, each with its maximum norm."""
    norms = get_norms(block)
    order = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
    for start in range(0, len(order), RIGHT_TILE):
        yield block.take_rows(np.sort(order[start : start + RIGHT_TILE])), float(norms[order[start]])


@compile_kernel
def _push_tile(
    buffers: TopKBuffers,
    rules: MaskArrays,
    products: Array,
    rows: Array,
    ids: Array,
    left_offsets: Array,
    right_offsets: Array,
    indptr: Array,
    replaced: Array,
    low: float,
    high: float,
) -> None:
    """Add the offsets to the float32 `products` [rows, ids], clip them to [`low`, `high`], and push them to `buffers`.

    `indptr` and `replaced` list the tile columns that each left row skips, since it stores their scores.
    """
    scores, min_score, max_score = np.empty(len(ids), np.float32), np.float32(low), np.float32(high)
    for position, row in enumerate(rows):
        offset = left_offsets[row]
        for j in range(len(ids)):
            score = products[position, j] + (offset + right_offsets[j])
            scores[j] = min_score if score < min_score else max_score if score > max_score else score  # NaN stays
        for entry in range(indptr[row], indptr[row + 1]):
            if replaced[entry] >= 0:
                scores[replaced[entry]] = np.nan
        if has_candidate(scores, buffers.thresholds[row]):
            push_candidates(buffers, rules, row, ids, scores, np.int64(0), len(ids))
