"""The top-k scan by plain dot products, for large batches in which most pairs of rows overlap.

The leading columns of the right rows are stored densely, and the others as an inverted index. Columns are added in
ascending order, as in `sparse.py`, so a score does not depend on how many are dense. A product of exactly 0 is no
score.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recsys_spark.kernels.aligned import allocate_aligned_zeros
from recsys_spark.kernels.block import Array, Block, Csr
from recsys_spark.kernels.jit import compile_kernel
from recsys_spark.kernels.mask import MaskArrays
from recsys_spark.kernels.simd import STRIP_WIDTH, gather_strip, prefetch
from recsys_spark.kernels.sparse import BOTH, PREFETCH_DISTANCE, SKIP, Formula, build_inverted_index, clip_score
from recsys_spark.kernels.top_k import (
    ReverseBuffers,
    TopKBuffers,
    has_candidate,
    push_candidates,
    push_reverse_candidates,
)

MIN_LEFT_ROWS = 500  # They amortize building the tiles.
MIN_OVERLAP = 0.05  # the mean number of shared columns of a pair; below it, visiting only the overlaps is faster
MIN_DENSITY = 0.07  # A column that more than this share of the right rows have is faster when dense.
MAX_LEADING_COLUMNS = 1024  # Their strip stays in the second-level cache.
ROWS_PER_GROUP = 32  # left rows that read a strip while it is cached
MIXED_TILE, SPARSE_TILE = 2048, 6144  # right rows per tile, with and without dense columns


@dataclass(frozen=True)
class DotScan:
    """The plan for scanning one left block against the tiles of one right block."""

    left: Csr  # with columns mapped by `positions`
    positions: Array  # each column's index among those that the right block uses, or -1
    width: int  # the number of those columns
    dense_width: int  # of which so many leading ones are dense

    @classmethod
    def create_plan(cls, left: Block, right: Block, max_dense_width: float = np.inf) -> DotScan | None:
        """Return the fastest plan, or None if this scan does not suit the blocks."""
        if len(left) < MIN_LEFT_ROWS:
            return None
        left_counts, right_counts = (block.sum_by_column(max(left.width, right.width)) for block in (left, right))
        if left_counts @ right_counts <= MIN_OVERLAP * len(left) * len(right):
            return None
        is_used = right_counts > 0
        savings = np.append(0, np.cumsum((left_counts * (right_counts / len(right) - MIN_DENSITY))[is_used]))
        width = len(savings) - 1
        dense_width = int(savings[: MAX_LEADING_COLUMNS + 1].argmax())
        if savings[width] > savings[dense_width] and width <= max_dense_width:
            dense_width = width
        positions = np.where(is_used, np.cumsum(is_used) - 1, -1).astype(np.int32)
        return cls((left if is_used.all() else left.remap_columns(positions)).to_csr(), positions, width, dense_width)

    @property
    def tile_size(self) -> int:
        if self.dense_width == self.width:
            return STRIP_WIDTH * max(MAX_LEADING_COLUMNS // self.width, 1)
        return MIXED_TILE if self.dense_width else SPARSE_TILE

    def split_tile(self, tile: Block) -> tuple[Array, tuple[Array, Array, Array]]:
        """Return the dense strips [strips × `dense_width`, STRIP_WIDTH] of `tile`, and an index of the rest."""
        strips = allocate_aligned_zeros(-(-len(tile) // STRIP_WIDTH) * self.dense_width, STRIP_WIDTH)
        rest = Csr(*_fill_strips(tile.to_csr(), self.positions, self.dense_width, strips))
        return strips, build_inverted_index(rest, self.width)


@compile_kernel
def _fill_strips(tile: Csr, positions: Array, dense_width: int, strips: Array) -> tuple[Array, Array, Array]:
    """Write the entries of the first `dense_width` `positions` to `strips`, and return the others as CSR arrays."""
    indptr, cols, values = np.zeros_like(tile.indptr), np.empty_like(tile.cols), np.empty_like(tile.values)
    count = 0
    for row in range(len(indptr) - 1):
        for entry in range(tile.indptr[row], tile.indptr[row + 1]):
            col = positions[tile.cols[entry]]
            if col < dense_width:
                strips[row // STRIP_WIDTH * dense_width + col, row % STRIP_WIDTH] = tile.values[entry]
            else:
                cols[count], values[count] = col, tile.values[entry]
                count += 1
        indptr[row + 1] = count
    return indptr, cols[:count], values[:count]


@compile_kernel
def scan_dot_tile(
    left: Csr,
    left_offsets: Array,
    tile: tuple[Array, tuple[Array, Array, Array]],
    ids: Array,
    right_offsets: Array,
    formula: Formula,
    rules: MaskArrays,
    buffers: TopKBuffers,
    roles: Array,
    reverse_buffers: ReverseBuffers,
) -> None:
    """Do as `scan_tile` does, for a `tile` from `DotScan.split_tile`."""
    (indptr, cols, values), (strips, (starts, posting_rows, right_values)) = left, tile
    strip_count = -(-len(ids) // STRIP_WIDTH)
    dense_width = len(strips) // strip_count
    group_size = ROWS_PER_GROUP if dense_width else 1
    sums = np.empty((group_size, strip_count * STRIP_WIDTH), np.float32)
    dense_stops = np.empty(group_size, np.int64)
    scores = np.empty(len(ids), np.float32)
    for first in range(0, len(indptr) - 1, group_size):
        row_count = min(group_size, len(indptr) - 1 - first)
        for index in range(row_count):
            stop = indptr[first + index + 1]
            if len(posting_rows):
                stop = indptr[first + index]
                while stop < indptr[first + index + 1] and cols[stop] < dense_width:
                    stop += 1
            dense_stops[index] = stop
        for strip in range(strip_count):
            for index in range(row_count):
                if roles[first + index] != SKIP:
                    start, stop = indptr[first + index], dense_stops[index]
                    sums_start, strip_start = (
                        (index * strip_count + strip) * STRIP_WIDTH,
                        strip * dense_width * STRIP_WIDTH,
                    )
                    gather_strip(sums, sums_start, strips, strip_start, STRIP_WIDTH, cols, values, start, stop)
        for index in range(row_count):
            row = first + index
            if roles[row] == SKIP:
                continue
            for entry in range(dense_stops[index], indptr[row + 1]):
                x, col = values[entry], np.uint64(cols[entry])
                if entry + 2 * PREFETCH_DISTANCE < len(cols):
                    prefetch(starts, cols[entry + 2 * PREFETCH_DISTANCE])
                    prefetch(posting_rows, starts[cols[entry + PREFETCH_DISTANCE]])
                    prefetch(right_values, starts[cols[entry + PREFETCH_DISTANCE]])
                for posting in range(np.uint64(starts[col]), np.uint64(starts[col + np.uint64(1)])):
                    sums[index, posting_rows[posting]] += x * right_values[posting]
            offset = left_offsets[row]
            for j in range(len(ids)):
                score = sums[index, j] + (offset + right_offsets[j])
                scores[j] = clip_score(formula, score, sums[index, j] != 0)
            if roles[row] == BOTH:
                push_reverse_candidates(reverse_buffers, row, scores)
            if has_candidate(scores, buffers.thresholds[row]):
                push_candidates(buffers, rules, row, ids, scores, np.int64(0), len(ids))
