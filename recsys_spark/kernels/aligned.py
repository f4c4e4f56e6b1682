"""Cache-aligned lookup tables. Reading a row that spans an extra cache line takes up to twice as long."""

import numpy as np

from recsys_spark.kernels.block import Array

CACHE_LINE = 64  # bytes


def allocate_aligned_zeros(height: int, width: int) -> Array:
    """Return a float32 matrix [height, width] of zeros that starts on a cache line boundary."""
    buffer = np.zeros(4 * height * width + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    return buffer[start : start - CACHE_LINE].view(np.float32).reshape(height, width)
