"""Products with a distributed sparse matrix X, and ridge regression on it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import InputError
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.factors import MAX_FAST_WIDTH, multiply_dense, multiply_transposed_dense

ITERATION_COUNT = 20
MAX_VALUES_PER_SUM = 2**23  # an executor's heap holds a task's result three times over, and a sum is in float64
COLUMNS_PER_CACHE_LINE = 16  # of the processor's cache


def multiply_blocks(rows: Blocks[Block], by_col: Array, count: int) -> Array:
    """Return X · `by_col`, with `count` rows."""
    products = rows.map(
        lambda block: Block.of_rows(block.rows, vector=multiply_dense(block, block.entry_values["value"], by_col))
    )
    return products.collect().reindex_rows(np.arange(count)).row_values["vector"]


def multiply_transposed_blocks(rows: Blocks[Block], per_row: Array, width: int) -> Array:
    """Return Xᵀ · `per_row`, with `width` rows."""

    def multiply_block(column_batch: Array, block: Block) -> Array:
        return multiply_transposed_dense(block, block.entry_values["value"], column_batch[block.rows], width)

    return _sum_in_column_batches(rows, multiply_block, per_row, width)


def multiply_gram(rows: Blocks[Block], basis: Array) -> Array:
    """Return XᵀX · `basis`."""

    def multiply_block(column_batch: Array, block: Block) -> Array:
        values = block.entry_values["value"]
        parts = np.hsplit(column_batch, range(MAX_FAST_WIDTH, column_batch.shape[1], MAX_FAST_WIDTH))
        return np.hstack(
            [multiply_transposed_dense(block, values, multiply_dense(block, values, part), len(part)) for part in parts]
        )

    return _sum_in_column_batches(rows, multiply_block, basis, len(basis))


def _sum_in_column_batches(
    rows: Blocks[Block], multiply_block: Callable[[Array, Block], Array], matrix: Array, height: int
) -> Array:
    """Sum the blocks' products with `matrix`, which have `height` rows, in batches of columns to bound memory."""
    step = max(MAX_VALUES_PER_SUM // max(height, 1) // COLUMNS_PER_CACHE_LINE, 1) * COLUMNS_PER_CACHE_LINE
    total = np.empty((height, matrix.shape[1]), np.float32)
    for first in range(0, matrix.shape[1], step):
        columns = slice(first, first + step)
        total[:, columns] = rows.reduce_unordered(partial(multiply_block, np.ascontiguousarray(matrix[:, columns])))
    return total


def solve_ridge(rows: Blocks[Block], width: int, targets: Array, used: Array, penalty: float) -> Array:
    """Return the T that minimizes |X·T − targets|² + penalty·|T|² over the `used` rows, by conjugate gradients."""
    rows = rows.map(lambda block: block.filter_entries(block.repeat_per_entry(used[block.rows]))).cache()
    residual = direction = multiply_transposed_blocks(rows, targets, width)
    solution, squared_norm = np.zeros_like(residual), np.square(residual).sum(0)
    for _ in range(ITERATION_COUNT):
        product = multiply_gram(rows, direction) + penalty * direction
        step = divide_or_zero(squared_norm, (direction * product).sum(0))
        solution, residual, previous_squared_norm = solution + step * direction, residual - step * product, squared_norm
        squared_norm = np.square(residual).sum(0)
        direction = residual + divide_or_zero(squared_norm, previous_squared_norm) * direction
    return solution.astype(np.float32)


def invert_symmetric(upper: Array, penalty: Array | float) -> Array:
    """Invert the float32 matrix `upper` plus `penalty` on its diagonal, in place.

    Only the upper triangles of the input and the result are valid.
    """
    from scipy.linalg import lapack

    upper[np.diag_indices(len(upper))] += penalty
    factor, failed = lapack.spotrf(upper.T, lower=True, overwrite_a=True)
    if failed:
        raise InputError("The Gram matrix is not positive definite at this penalty. Increase penalty.")
    return lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
