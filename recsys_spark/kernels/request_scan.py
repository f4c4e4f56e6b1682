"""The dot products of a single request's row with all right rows, by way of the transposed right block.

Columns are added in ascending order, as in `sparse.py`, so a request gets the scores of a batch.
"""

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.kernels.block import Array, Block, Csr
from recsys_spark.kernels.jit import compile_kernel
from recsys_spark.kernels.sparse import Formula, build_inverted_index, clip_score

MIN_DENSITY = 0.25  # From here, a dense matrix is at most twice as large as an inverted index, and faster.
ZERO = np.float32(0)
NO_SUM = -ZERO  # A sum starts as -0, and stays so only if it has no term.


@cached
def get_inverted_index(block: Block) -> tuple[Array, Array, Array]:
    return build_inverted_index(block.to_csr(), block.width)


def compute_all_dots(left: Block, left_offsets: Array, right: Block, right_offsets: Array, formula: Formula) -> Array:
    """Return the float32 scores [left rows, right rows] by `formula`, which must be a plain dot product."""
    if len(right.cols) >= MIN_DENSITY * len(right) * right.width:
        sums = _sum_dense_columns(left.to_csr(), _get_dense_columns(right))
    else:
        sums = _sum_postings(left.to_csr(), get_inverted_index(right), len(right))
    _convert_to_scores(sums, left_offsets, right_offsets, formula)
    return sums


@compile_kernel
def gather_pair_scores(scores: Array, indptr: Array, right_indices: Array, out: Array) -> None:
    """Do as `score_listed_pairs` does, with the `scores` from `compute_all_dots`."""
    for row in range(len(scores)):
        for pair in range(indptr[row], indptr[row + 1]):
            if right_indices[pair] >= 0:
                out[pair] = scores[row, right_indices[pair]]


@cached
def _get_dense_columns(block: Block) -> Array:
    """Return the float32 matrix [columns, rows] of `block`, with NaN for a missing entry."""
    columns = np.full((block.width, len(block)), np.nan, np.float32)
    columns[block.cols, block.entry_row_indices] = block.entry_values["value"]
    return columns


@compile_kernel
def _sum_dense_columns(left: Csr, columns: Array) -> Array:
    sums = np.full((len(left.indptr) - 1, columns.shape[1]), NO_SUM)
    for row in range(len(sums)):
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            x, col = left.values[entry], left.cols[entry]
            for j in range(columns.shape[1] if col < len(columns) else 0):
                term = x * columns[col, j] + ZERO
                sums[row, j] += term if term == term else NO_SUM
    return sums


@compile_kernel
def _sum_postings(left: Csr, inverted: tuple[Array, Array, Array], right_count: int) -> Array:
    starts, posting_rows, right_values = inverted
    sums = np.full((len(left.indptr) - 1, right_count), NO_SUM)
    for row in range(len(sums)):
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            x, col = left.values[entry], left.cols[entry]
            if col < len(starts) - 2:
                for index in range(np.uint64(starts[col]), np.uint64(starts[col + 1])):
                    sums[row, posting_rows[index]] += x * right_values[index] + ZERO
    return sums


@compile_kernel
def _convert_to_scores(sums: Array, left_offsets: Array, right_offsets: Array, formula: Formula) -> None:
    for row in range(len(sums)):
        for j in range(len(right_offsets)):
            has_term = (sums[row, j] != 0) | (not np.signbit(sums[row, j]))
            sums[row, j] = clip_score(formula, sums[row, j] + (left_offsets[row] + right_offsets[j]), has_term)
