"""Narrowing a boolean mask over all items by one column, in a single pass without temporary arrays."""

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.jit import compile_kernel


@compile_kernel
def require_selected_codes(is_match: Array, codes: Array, is_selected: Array) -> None:
    """Clear `is_match[i]` unless `is_selected[codes[i] + 1]`. The int32 `codes` start at -1."""
    for index in range(len(codes)):
        is_match[index] &= is_selected[np.uint32(codes[index] + 1)]


@compile_kernel
def require_range(is_match: Array, numbers: Array, bounds: Array) -> None:
    """Clear `is_match[i]` unless `numbers[i]` is within the two `bounds`, which have the same type."""
    low, high = bounds[0], bounds[1]
    for index in range(len(numbers)):
        is_match[index] &= (numbers[index] >= low) & (numbers[index] <= high)
