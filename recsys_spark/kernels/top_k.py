"""Streaming top-k selection. Ties go to the lower column.

Each row appends the scores that reach its threshold to a buffer. A full buffer is cut to its best k by quickselect,
which raises the threshold. That avoids the mispredicted branches of a heap. An entry is one int64 key, which orders
by score and then by column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.jit import compile_inline, compile_kernel
from recsys_spark.kernels.mask import Mask, MaskArrays, apply_boost, is_allowed
from recsys_spark.kernels.simd import BATCH_SIZE, compare_batch, count_trailing_zeros

MIN_SCORE = np.finfo(np.float32).min
MIN_KEY = np.iinfo(np.int64).min
COLUMN_BITS = 2**32 - 1
MIN_EXTRA_CAPACITY = 16  # keys beyond k
KEYS_PER_SORTED_RUN = 64  # Up to this many keys, a vectorized quadratic sort is fastest.


class TopKBuffers(NamedTuple):
    """The int64 `keys` [rows, capacity] of the best entries so far, of which each row has `sizes` [rows].

    To enter a row, a key must exceed its `min_keys`, and a score before any boost must reach its float32 `thresholds`.
    """

    keys: Array
    sizes: Array
    min_keys: Array
    thresholds: Array
    k: int


class ReverseBuffers(NamedTuple):
    """Buffers of the right rows, for a symmetric score that is computed once for both rows of a pair."""

    buffers: TopKBuffers
    left_rows: Array


def create_buffers(row_count: int, k: int) -> TopKBuffers:
    k = max(int(k), 1)
    keys = np.empty((row_count, k + max(k // 2, MIN_EXTRA_CAPACITY)), np.int64)
    sizes, min_keys, thresholds = _create_row_states(row_count)
    return TopKBuffers(keys, sizes, min_keys, thresholds, k)


def build_ranked_lists(buffers: TopKBuffers, rows: Array) -> Block:
    """Return the entries of `buffers` as ranked lists for `rows`."""
    indptr, cols, scores = _sort_buffers(buffers.keys, buffers.sizes, buffers.k)
    return Block(rows, indptr, cols, {"value": scores})


def select_top_k(scored: Block, k: int, mask: Mask | None = None) -> Block:
    """Return the `k` highest entries of each row of `scored` that `mask` allows, in rank order. NaN is skipped."""
    if mask and mask.candidates is not None:
        scored = scored.filter_entries(mask.candidates.contains_entries(scored))
    buffers = create_buffers(len(scored), min(k, scored.lengths.max(initial=0)))
    push_rows(buffers, (mask or Mask.allow_all(scored)).arrays, *scored.to_csr())
    return build_ranked_lists(buffers, scored.rows)


@compile_kernel
def _create_row_states(row_count: int) -> tuple[Array, Array, Array]:
    """Return the initial `sizes`, `min_keys` and `thresholds`."""
    return np.zeros(row_count, np.int64), np.full(row_count, MIN_KEY), np.full(row_count, MIN_SCORE)


@compile_inline
def _flip_negative_bits(bits: Any) -> Any:
    """Map the bits of a float32 to an int32 with the same order, or back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compile_inline
def _encode_key(score: float, col: int) -> Any:
    bits = np.float32(score + np.float32(0)).view(np.int32)  # The addition turns -0 into 0.
    return np.int64(_flip_negative_bits(bits)) << 32 | (COLUMN_BITS - col)


@compile_inline
def _decode_score(key: int) -> Any:
    return np.int32(_flip_negative_bits(key >> 32)).view(np.float32)


@compile_inline
def _decode_column(key: int) -> int:
    return COLUMN_BITS - (key & COLUMN_BITS)


@compile_kernel
def _partition_keys(keys: Array, row: int, start: int, stop: int, index: int) -> None:
    """Reorder `keys[row, start:stop]` so that `index` has its key in descending order, after all higher keys."""
    while stop - start > 1:
        last, middle = stop - 1, (start + stop) >> 1
        a, b, c = keys[row, start], keys[row, middle], keys[row, last]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[row, start if pivot == a else middle if pivot == b else last] = c
        boundary = np.uint64(start)
        for position in range(np.uint64(start), np.uint64(last)):  # Lomuto's scheme, without branches
            key = keys[row, position]
            keys[row, position] = keys[row, boundary]
            keys[row, boundary] = key
            boundary += np.uint64(key > pivot)
        keys[row, last] = keys[row, boundary]
        keys[row, boundary] = pivot
        pivot_index: Any = np.int64(boundary)
        if pivot_index == index:
            return
        start, stop = (pivot_index + 1, stop) if pivot_index < index else (start, pivot_index)


@compile_kernel
def _trim_buffer(buffers: TopKBuffers, row: int, threshold_factor: float) -> None:
    """Cut the full buffer of `row` to its best k keys. The threshold is the lowest score, boosted by the factor."""
    k = buffers.k
    _partition_keys(buffers.keys, row, np.int64(0), buffers.sizes[row], k - 1)
    buffers.sizes[row], buffers.min_keys[row] = k, buffers.keys[row, k - 1]
    buffers.thresholds[row] = apply_boost(_decode_score(buffers.min_keys[row]), threshold_factor)


@compile_inline
def _find_category_minimum(keys: Array, row: int, size: int, category: Array, limit: int, col: int) -> int:
    """Return the index of the lowest key in the category of `col` if it has `limit` keys, and otherwise -1."""
    count, lowest = 0, -1
    for index in range(size):
        if category[_decode_column(keys[row, index])] == category[col]:
            count += 1
            if lowest < 0 or keys[row, index] < keys[row, lowest]:
                lowest = index
    return lowest if count >= limit else -1


@compile_inline
def has_candidate(scores: Array, threshold: float) -> bool:
    """Return whether one of `scores` reaches `threshold`. Most tiles have none, and this is faster than a push."""
    reaches_threshold = False
    for index in range(len(scores)):
        reaches_threshold |= scores[index] >= threshold
    return reaches_threshold


@compile_kernel
def push_candidates(
    buffers: TopKBuffers, rules: MaskArrays, row: int, cols: Array, scores: Array, start: int, stop: int
) -> None:
    """Push the int32 `cols[start:stop]` with their float32 `scores` to the buffer of `row`, under `rules`."""
    keys, sizes, min_keys, thresholds, _ = buffers
    allowed, boost, category = rules.allowed, rules.boost, rules.category
    rounding_margin = np.float32(1.000001 if len(boost) else 1)
    threshold_factor = np.float32(1) / (rules.highest_boost * rounding_margin)
    for first in range(start, stop, BATCH_SIZE):
        is_complete = first + BATCH_SIZE <= stop
        bits = compare_batch(scores, first, thresholds[row]) if is_complete else (1 << (stop - first)) - 1
        while bits:
            position = first + count_trailing_zeros(bits)
            bits &= bits - 1
            score, col = scores[position], cols[position]
            if len(allowed) and not allowed[col]:  # A filter can reject most items, and `is_allowed` is slower.
                continue
            if len(boost):
                score = apply_boost(score, boost[col])
            key, size = _encode_key(score, col), sizes[row]
            if not score >= MIN_SCORE or key <= min_keys[row] or not is_allowed(rules, row, col):
                continue
            if len(category) and category[col] >= 0:
                lowest = _find_category_minimum(keys, row, size, category, rules.per_category, col)
                if lowest >= 0:
                    keys[row, lowest] = max(keys[row, lowest], key)
                    continue
            keys[row, size], sizes[row] = key, size + 1
            if size + 1 == keys.shape[1]:
                _trim_buffer(buffers, row, threshold_factor)


@compile_kernel
def push_reverse_candidates(reverse_buffers: ReverseBuffers, left_row: int, scores: Array) -> None:
    """Push `left_row` to the buffer of each right row, with its float32 score in `scores` [right rows]."""
    buffers, col = reverse_buffers.buffers, reverse_buffers.left_rows[left_row]
    keys, sizes, min_keys, thresholds, _ = buffers
    for first in range(0, len(sizes), BATCH_SIZE):
        is_complete = first + BATCH_SIZE <= len(sizes)
        bits = compare_batch(scores, first, thresholds) if is_complete else (1 << (len(sizes) - first)) - 1
        while bits:
            row = first + count_trailing_zeros(bits)
            bits &= bits - 1
            key, size = _encode_key(scores[row], col), sizes[row]
            if scores[row] >= thresholds[row] and key > min_keys[row]:
                keys[row, size], sizes[row] = key, size + 1
                if size + 1 == keys.shape[1]:
                    _trim_buffer(buffers, row, np.float32(1))


@compile_kernel
def push_rows(buffers: TopKBuffers, rules: MaskArrays, indptr: Array, cols: Array, scores: Array) -> None:
    """Push each row of the CSR matrix (`indptr`, `cols`, `scores`) to its buffer."""
    for row in range(len(indptr) - 1):
        push_candidates(buffers, rules, row, cols, scores, indptr[row], indptr[row + 1])


@compile_kernel
def _sort_buffers(keys: Array, sizes: Array, k: int) -> tuple[Array, Array, Array]:
    """Return the best `k` of each row's `keys` in descending order: an int64 indptr, int32 columns and scores."""
    indptr = np.zeros(len(sizes) + 1, np.int64)
    for row in range(len(sizes)):
        indptr[row + 1] = indptr[row] + min(sizes[row], k)
    cols, scores = np.full(indptr[-1], -1, np.int32), np.empty(indptr[-1], np.float32)
    for row in range(len(sizes)):
        size, run_length = min(sizes[row], k), KEYS_PER_SORTED_RUN
        if sizes[row] > k:
            _partition_keys(keys, row, np.int64(0), sizes[row], k - 1)
        while run_length < size:
            run_length *= 2
        while run_length > KEYS_PER_SORTED_RUN:  # Split each run at its median.
            for start in range(0, size - run_length // 2, run_length):
                _partition_keys(keys, row, start, min(start + run_length, size), start + run_length // 2)
            run_length //= 2
        for index in range(size):
            key, start = keys[row, index], index - index % KEYS_PER_SORTED_RUN
            destination = indptr[row] + start
            for other in range(np.uint64(start), np.uint64(min(start + KEYS_PER_SORTED_RUN, size))):
                destination += keys[row, other] > key
            while cols[destination] >= 0:  # an equal key
                destination += 1
            cols[destination], scores[destination] = _decode_column(key), _decode_score(key)
    return indptr, cols, scores
