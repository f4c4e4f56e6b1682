"""Products of sparse rows: every pair that shares a column, or listed pairs.

A pair has four sums over its shared columns: of x·y, of the size of x, of the size of y, and of 1.
Size is the square for a correlation, and the absolute value otherwise. Columns are added in ascending
order, so a pair's score does not depend on blocks or tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Csr
from recsys_spark.kernels.jit import compile_inline, compile_kernel
from recsys_spark.kernels.mask import MaskArrays, search_sorted_range
from recsys_spark.kernels.simd import add_lanes, prefetch
from recsys_spark.kernels.top_k import (
    ReverseBuffers,
    TopKBuffers,
    push_candidates,
    push_reverse_candidates,
)

SUM, CORRELATION, LEFT_WEIGHTS, RIGHT_WEIGHTS = range(4)  # what divides the sum of x·y
NO_SCORE = np.float32(np.nan)
SKIP, LEFT_ONLY, BOTH = range(3)
BITMAP_SIZE = 2**15
PREFETCH_DISTANCE = 4  # entries, whose columns are fetched while earlier ones are added
ROW_PREFETCH_DISTANCE = 2  # rows, whose starts are fetched while an earlier one is read
PREFETCHED_ENTRIES, ENTRIES_PER_CACHE_LINE = 96, 16


class Formula(NamedTuple):
    """How four sums and two offsets become a score. All but `kind` are float32."""

    kind: int
    shrinkage: np.float32
    damping: np.float32
    min_overlap: np.float32
    above: np.float32
    low: np.float32
    high: np.float32


@compile_inline
def prefetch_row(cols: Array, values: Array, first_entry: int) -> None:
    """Start to load the leading entries of a CSR row. The processor's own prefetcher continues from there."""
    for entry in range(first_entry, first_entry + PREFETCHED_ENTRIES, ENTRIES_PER_CACHE_LINE):
        prefetch(cols, entry)
        prefetch(values, entry)


@compile_inline
def _compute_magnitude(formula: Formula, value: float) -> float:
    return value * value if formula.kind == CORRELATION else abs(value)


@compile_inline
def clip_score(formula: Formula, score: float, has_evidence: bool) -> Any:
    """Return `score` clipped to the scale of `formula`, or NaN without evidence or if it is too low."""
    return min(max(score, formula.low), formula.high) if has_evidence & (score > formula.above) else NO_SCORE


@compile_inline
def compute_score(formula: Formula, xy: float, xs: float, ys: float, count: float, offset: float) -> Any:
    """Return a pair's score from its four sums, or NaN if it has none. It is branch-free, for vectorization."""
    divisor = np.sqrt(xs * ys) if formula.kind == CORRELATION else np.float32(1)
    divisor = xs + formula.damping if formula.kind == LEFT_WEIGHTS else divisor
    divisor = ys + formula.damping if formula.kind == RIGHT_WEIGHTS else divisor
    score = xy / divisor * (count / (count + formula.shrinkage)) + offset
    return clip_score(formula, score, (count >= formula.min_overlap) & (divisor > 0))


@compile_kernel
def build_inverted_index(right: Csr, width: int) -> tuple[Array, Array, Array]:
    """Return the posting lists of the columns of `right`: uint32 starts [width + 2], uint32 rows and float32 values."""
    starts = np.zeros(width + 2, np.uint32)
    for col in right.cols:
        starts[col + 2] += 1
    for col in range(width):
        starts[col + 2] += starts[col + 1]
    posting_rows, values = np.empty(len(right.cols), np.uint32), np.empty(len(right.cols), np.float32)
    for row in range(len(right.indptr) - 1):
        for entry in range(right.indptr[row], right.indptr[row + 1]):
            index = starts[right.cols[entry] + 1]
            starts[right.cols[entry] + 1] += 1
            posting_rows[index], values[index] = row, right.values[entry]
    return starts, posting_rows, values


@compile_kernel
def _compute_scores(formula: Formula, sums: Array, offset: float, right_offsets: Array, scores: Array) -> None:
    for j in range(len(right_offsets)):
        xy, xs, ys, count = sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]
        scores[j] = compute_score(formula, xy, xs, ys, count, offset + right_offsets[j])
    for j in range(len(sums)):
        sums[j] = 0


@compile_kernel
def scan_tile(
    left: Csr,
    left_offsets: Array,
    inverted: tuple[Array, Array, Array],
    ids: Array,
    right_offsets: Array,
    formula: Formula,
    rules: MaskArrays,
    buffers: TopKBuffers,
    roles: Array,
    reverse_buffers: ReverseBuffers,
) -> None:
    """Score the `left` rows against the inverted index of the right rows `ids`, and push the scores to `buffers`.

    The offsets are float32, one per row. The int8 `roles` [left rows] are SKIP, LEFT_ONLY, or BOTH, which also pushes
    to `reverse_buffers`.
    """
    starts, posting_rows, right_values = inverted
    indptr, cols, values = left
    flat = np.zeros(4 * len(ids), np.float32)
    sums = flat.reshape(len(ids), 4)
    scores, kept_ids = np.empty(len(ids) + 1, np.float32), np.empty(len(ids) + 1, np.int32)
    for row in range(len(indptr) - 1):
        if roles[row] == SKIP:
            continue
        visit_count = 0
        for entry in range(indptr[row], indptr[row + 1]):
            x, start, stop = values[entry], starts[cols[entry]], starts[cols[entry] + 1]
            if entry + 2 * PREFETCH_DISTANCE < len(cols):
                prefetch(starts, cols[entry + 2 * PREFETCH_DISTANCE])
                prefetch(posting_rows, starts[cols[entry + PREFETCH_DISTANCE]])
                prefetch(right_values, starts[cols[entry + PREFETCH_DISTANCE]])
            x_magnitude = _compute_magnitude(formula, x)
            visit_count += stop - start
            for index in range(start, stop):
                y = right_values[np.uint64(index)]
                add_lanes(sums, posting_rows[np.uint64(index)], x * y, x_magnitude, _compute_magnitude(formula, y))
        if visit_count * 8 > len(ids) or roles[row] == BOTH:
            _compute_scores(formula, flat, left_offsets[row], right_offsets, scores)
            push_candidates(buffers, rules, row, ids, scores, np.int64(0), len(ids))
            if roles[row] == BOTH:
                push_reverse_candidates(reverse_buffers, row, scores)
        else:  # very sparse: visit only the pairs that were touched
            threshold, kept_count = buffers.thresholds[row], 0
            for entry in range(indptr[row], indptr[row + 1]):
                for index in range(starts[cols[entry]], starts[cols[entry] + 1]):
                    j = posting_rows[index]
                    offset = left_offsets[row] + right_offsets[j]
                    score = compute_score(formula, sums[j, 0], sums[j, 1], sums[j, 2], sums[j, 3], offset)
                    sums[j, 0] = sums[j, 1] = sums[j, 2] = sums[j, 3] = 0
                    kept_ids[kept_count], scores[kept_count] = ids[j], score
                    kept_count += score >= threshold
            if kept_count:
                push_candidates(buffers, rules, row, kept_ids, scores, np.int64(0), kept_count)


@compile_kernel
def score_listed_pairs(
    left: Csr,
    left_offsets: Array,
    right: Csr,
    right_offsets: Array,
    width: int,
    formula: Formula,
    indptr: Array,
    right_indices: Array,
    out: Array,
) -> None:
    """Write to the float32 `out` [pairs] the score of each `left` row with its `right_indices`, skipping -1.

    `indptr` delimits the pairs of each left row.
    """
    dense_row = np.zeros((width, 3), np.float32)  # the left row by column: x, its size, and 1
    bitmap = np.zeros(BITMAP_SIZE, np.bool_)  # its columns modulo BITMAP_SIZE; unlike `dense_row`, it fits the cache
    left_indptr, left_cols, left_values = left
    right_indptr, right_cols, right_values = right
    for row in range(len(indptr) - 1):
        if indptr[row] == indptr[row + 1]:
            continue
        start, stop = left_indptr[row], left_indptr[row + 1]
        for entry in range(start, stop):
            col, x = left_cols[entry], left_values[entry]
            dense_row[col, 0], dense_row[col, 1], dense_row[col, 2] = x, _compute_magnitude(formula, x), 1
            bitmap[col & (BITMAP_SIZE - 1)] = True
        uses_bitmap = width > BITMAP_SIZE and stop - start < BITMAP_SIZE // 16
        for pair in range(indptr[row], indptr[row + 1]):
            j = right_indices[pair]
            if j < 0:
                continue
            upcoming = right_indices[min(pair + ROW_PREFETCH_DISTANCE, len(right_indices) - 1)]
            prefetch_row(right_cols, right_values, right_indptr[max(upcoming, 0)])
            first, last = right_indptr[j], right_indptr[j + 1]
            uses_binary_search = last - first > 32 * (stop - start)
            xy = xs = ys = count = np.float32(0)
            for step in range(stop - start if uses_binary_search else last - first):
                other = (
                    search_sorted_range(right_cols, first, last, left_cols[start + step])
                    if uses_binary_search
                    else first + step
                )
                if other < 0:
                    continue
                index = np.uint64(right_cols[np.uint64(other)])
                if (
                    not uses_bitmap or bitmap[index & np.uint64(BITMAP_SIZE - 1)]
                ):  # a column that the left row lacks adds zeros
                    y = right_values[np.uint64(other)]
                    xy, xs = xy + dense_row[index, 0] * y, xs + dense_row[index, 1]
                    ys, count = ys + dense_row[index, 2] * _compute_magnitude(formula, y), count + dense_row[index, 2]
            out[pair] = compute_score(formula, xy, xs, ys, count, left_offsets[row] + right_offsets[j])
        for entry in range(start, stop):
            dense_row[left_cols[entry], 0] = dense_row[left_cols[entry], 1] = dense_row[left_cols[entry], 2] = 0
            bitmap[left_cols[entry] & (BITMAP_SIZE - 1)] = False
