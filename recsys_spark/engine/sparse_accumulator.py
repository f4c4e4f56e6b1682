"""Sparse terms of a distributed sum. A block of sparse data references few items, so a task sends only their rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.jit import compile_kernel

DENSE_THRESHOLD = 0.8  # an array with at least this fraction of nonzero rows is sent dense
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class SparseRows:
    """The nonzero rows of an array that has `row_count` rows.

    Sums are accumulated in float64, where adding float32 values is almost always exact and thus independent of order.
    """

    rows: Array | slice
    values: Array
    row_count: int
    dtype: np.dtype[Any]
    is_accumulator: bool = False

    @classmethod
    def from_array(cls, array: Array) -> SparseRows:
        """Extract the nonzero rows of `array`, or all rows if their fraction reaches `DENSE_THRESHOLD`."""
        nonzero_rows = np.flatnonzero(array.any(axis=tuple(range(1, array.ndim)))).astype(np.int32)
        rows = nonzero_rows if len(nonzero_rows) < DENSE_THRESHOLD * len(array) else ALL_ROWS
        return cls(rows, array[rows], len(array), array.dtype)

    def __add__(self, other: SparseRows) -> SparseRows:
        """Return the sum with `other`. If `is_accumulator`, `values` is updated in place."""
        total = self.values if self.is_accumulator else self.to_dense(np.dtype(np.float64))
        if isinstance(other.rows, slice):
            total += other.values
        elif len(other.rows):
            _add_rows(total.reshape(self.row_count, -1), other.rows, other.values.reshape(len(other.rows), -1))
        return SparseRows(
            ALL_ROWS, total, self.row_count, np.promote_types(self.dtype, other.dtype), is_accumulator=True
        )

    def to_dense(self, dtype: np.dtype[Any]) -> Array:
        """Return the full array, including its zero rows, as `dtype`."""
        array = np.zeros((self.row_count, *self.values.shape[1:]), dtype)
        array[self.rows] = self.values
        return array


def pack_arrays(value: Any) -> Any:
    """Replace each float array in `value`, which may be a nested tuple, with `SparseRows`."""
    return _map_leaves(value, lambda leaf: SparseRows.from_array(leaf) if _is_float_array(leaf) else leaf)


def unpack_arrays(value: Any) -> Any:
    """Invert `pack_arrays`: replace each `SparseRows` in `value` with a dense array."""
    return _map_leaves(value, lambda leaf: leaf.to_dense(leaf.dtype) if isinstance(leaf, SparseRows) else leaf)


def _map_leaves(value: Any, transform: Callable[[Any], Any]) -> Any:
    return tuple(_map_leaves(element, transform) for element in value) if isinstance(value, tuple) else transform(value)


def _is_float_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.kind == "f"


@compile_kernel
def _add_rows(total: Array, rows: Array, values: Array) -> None:
    for position, row in enumerate(rows):
        for column in range(values.shape[1]):
            total[row, column] += values[position, column]
