"""Products of a block, as a sparse matrix, with dense float32 factor matrices."""

from dataclasses import replace
from typing import Any

import numpy as np

from recsys_spark.kernels.aligned import allocate_aligned_zeros
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.jit import compile_fastmath_kernel, compile_inline
from recsys_spark.kernels.simd import NARROW_STRIP_WIDTH, gather_narrow_strip, scatter_narrow_strip
from recsys_spark.kernels.sparse import ROW_PREFETCH_DISTANCE, prefetch_row

ENTRIES_PER_TILE = 64  # Their rows of a factor matrix stay in the first-level cache between two passes.
MAX_FAST_WIDTH = 128  # In a wider matrix, the strips of different rows evict each other from the cache.
MIN_ENTRIES_PER_ROW_TO_ALIGN = 16  # With fewer lookups, copying a table costs more than alignment saves.


def compute_entry_dots(block: Block, left: Array, right: Array) -> Array:
    """Return `left[row] · right[column]` [entries], for `left` [rows, factors] and `right` [columns, factors]."""
    return _compute_entry_dots(block.indptr, block.cols, _to_float32(left), _align_table(right, block))


def multiply_dense(block: Block, values: Array, right: Array) -> Array:
    """Return X · `right` [rows, factors], where X is `block` with `values`, and `right` is [columns, factors]."""
    return _multiply_dense(block.indptr, block.cols, _to_float32(values), _align_table(right, block))


def multiply_residuals(block: Block, weights: Array, targets: Array | None, left: Array, right: Array) -> Array:
    """Return Σ (weight · left[row]·right[column] − target) · right[column] [rows, factors], over each row's entries.

    Without `targets`, they are zero.
    """
    targets = np.empty(0) if targets is None else targets
    arrays = map(_to_float32, (weights, targets, left))
    return _multiply_residuals(block.indptr, block.cols, *arrays, _align_table(right, block))


def multiply_transposed_dense(block: Block, values: Array, left: Array, width: int) -> Array:
    """Return Xᵀ · `left` [width, factors], where X is `block` with `values`, and `left` is [rows, factors]."""
    out = allocate_aligned_zeros(width, left.shape[1])
    _add_transposed_product(block.indptr, block.cols, _to_float32(values), _to_float32(left), out)
    return out


def add_gram(block: Block, out: Array, first: int = 0, step: int = 1) -> None:
    """Add to `out` the rows `first::step` of the upper triangle of XᵀX."""
    is_selected = block.cols % step == first
    entries = block.with_entry_values(
        entry=np.arange(len(block.cols)), stop=block.repeat_per_entry(block.indptr[1:])
    ).filter_entries(is_selected)
    columns = replace(entries, cols=entries.cols // step).transpose_entries(len(out))
    _accumulate_gram(
        columns.indptr,
        columns.entry_values["entry"],
        columns.entry_values["stop"],
        block.cols,
        _to_float32(block.entry_values["value"]),
        out,
    )


def compute_row_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)


def normalize_dense_rows(vectors: Array) -> Array:
    return vectors / np.maximum(np.sqrt(compute_row_dots(vectors, vectors)), 1e-30)[:, None]


def compute_varimax_rotation(loadings: Array, iteration_count: int = 30) -> Array:
    """Return the varimax rotation [factors, factors] of `loadings`, with positive skew and by descending variance."""
    strongest = loadings[np.argsort(-compute_row_dots(loadings, loadings), kind="stable")[:5000]].astype(float)
    rotation = np.eye(loadings.shape[1])
    for _ in range(iteration_count):
        rotated = strongest @ rotation
        squares = rotated * rotated
        u, _, vt = np.linalg.svd(strongest.T @ (rotated * (squares - squares.mean(0))))
        rotation = u @ vt
    rotated = strongest @ rotation
    signed = rotation * np.where((rotated * rotated * rotated).sum(0) < 0, -1, 1)
    return signed[:, np.argsort(-np.square(rotated).sum(0), kind="stable")].astype(np.float32)


def _to_float32(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float32)


def _align_table(by_column: Array, block: Block) -> Array:
    if len(block.cols) < MIN_ENTRIES_PER_ROW_TO_ALIGN * len(by_column):
        return _to_float32(by_column)
    table = allocate_aligned_zeros(*by_column.shape)
    table[:] = by_column
    return table


@compile_fastmath_kernel
def _compute_entry_dots(indptr: Array, cols: Array, left: Array, right: Array) -> Array:
    out = np.empty(len(cols), np.float32)
    for row in range(len(indptr) - 1):
        _write_row_dots(cols, indptr[row], indptr[row + 1], left, row, right, out, 0)
    return out


@compile_fastmath_kernel
def _multiply_dense(indptr: Array, cols: Array, values: Array, right: Array) -> Array:
    out = np.zeros((len(indptr) - 1, right.shape[1]), np.float32)
    width = right.shape[1]
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if not _can_use_strips(width):
            _add_row_product(cols, start, stop, values, 0, right, out, row)
            continue
        for first in range(0, width, NARROW_STRIP_WIDTH):
            gather_narrow_strip(out, row * width + first, right, first, width, cols, values, start, stop)
    return out


@compile_fastmath_kernel
def _multiply_residuals(indptr: Array, cols: Array, weights: Array, targets: Array, left: Array, right: Array) -> Array:
    out = np.zeros((len(indptr) - 1, right.shape[1]), np.float32)
    residuals = np.empty(ENTRIES_PER_TILE, np.float32)
    for row in range(len(indptr) - 1):
        for start in range(indptr[row], indptr[row + 1], ENTRIES_PER_TILE):
            stop = min(start + ENTRIES_PER_TILE, indptr[row + 1])
            _write_row_dots(cols, start, stop, left, row, right, residuals, start)
            for offset in range(np.uint64(stop - start)):
                entry = np.uint64(start + offset)
                target = targets[entry] if len(targets) else np.float32(0)
                residuals[offset] = residuals[offset] * weights[entry] - target
            _add_row_product(cols, start, stop, residuals, start, right, out, row)
    return out


@compile_inline
def _write_row_dots(
    cols: Array, start: int, stop: int, left: Array, row: int, right: Array, out: Array, first_entry: int
) -> None:
    """Set `out[entry - first_entry]` to `left[row] · right[column]`, for the entries from `start` to `stop`."""
    unrolled_start = start + (stop - start) % 4
    for entry in range(start, unrolled_start):
        col, total = np.uint64(cols[entry]), np.float32(0)
        for factor in range(left.shape[1]):
            total += left[row, factor] * right[col, factor]
        out[entry - first_entry] = total
    for entry in range(unrolled_start, stop, 4):  # Unrolled, so that four sums hide each other's latency.
        i, j, k, m = _get_four_columns(cols, entry)
        a = b = c = d = np.float32(0)
        for factor in range(left.shape[1]):
            value = left[row, factor]
            a += value * right[i, factor]
            b += value * right[j, factor]
            c += value * right[k, factor]
            d += value * right[m, factor]
        index = entry - first_entry
        out[index], out[index + 1], out[index + 2], out[index + 3] = a, b, c, d


@compile_inline
def _add_row_product(
    cols: Array, start: int, stop: int, values: Array, first_entry: int, right: Array, out: Array, row: int
) -> None:
    """Add `values[entry - first_entry] · right[column]` to `out[row]`, for the entries from `start` to `stop`."""
    unrolled_start = start + (stop - start) % 4
    for entry in range(start, unrolled_start):
        col, value = np.uint64(cols[entry]), values[entry - first_entry]
        for factor in range(right.shape[1]):
            out[row, factor] += value * right[col, factor]
    for entry in range(unrolled_start, stop, 4):  # Unrolled, to load and store the row's sums less often.
        i, j, k, m = _get_four_columns(cols, entry)
        index = entry - first_entry
        a, b, c, d = values[index], values[index + 1], values[index + 2], values[index + 3]
        for f in range(right.shape[1]):
            out[row, f] += a * right[i, f] + b * right[j, f] + c * right[k, f] + d * right[m, f]


@compile_inline
def _can_use_strips(width: int) -> bool:
    return width % NARROW_STRIP_WIDTH == 0 and width <= MAX_FAST_WIDTH


@compile_inline
def _get_four_columns(cols: Array, entry: int) -> tuple[Any, Any, Any, Any]:
    return np.uint64(cols[entry]), np.uint64(cols[entry + 1]), np.uint64(cols[entry + 2]), np.uint64(cols[entry + 3])


@compile_fastmath_kernel
def _add_transposed_product(indptr: Array, cols: Array, values: Array, left: Array, out: Array) -> None:
    width = left.shape[1]
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if _can_use_strips(width):
            for first in range(0, width, NARROW_STRIP_WIDTH):
                scatter_narrow_strip(left, row * width + first, out, first, width, cols, values, start, stop)
            continue
        for entry in range(start, stop):
            col, value = np.uint64(cols[entry]), values[entry]
            for factor in range(width):
                out[col, factor] += value * left[row, factor]


@compile_fastmath_kernel
def _accumulate_gram(indptr: Array, entries: Array, stops: Array, cols: Array, values: Array, out: Array) -> None:
    for col in range(len(indptr) - 1):  # one row of the result at a time, which stays in the cache
        for index in range(indptr[col], indptr[col + 1]):
            prefetch_row(cols, values, entries[min(index + ROW_PREFETCH_DISTANCE, len(entries) - 1)])
            value = values[entries[index]]
            for other in range(np.uint64(entries[index]), np.uint64(stops[index])):
                out[col, np.uint64(cols[other])] += value * values[other]
