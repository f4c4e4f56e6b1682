"""Contingency tables of pairs of items. The last state of each is "not rated"."""

import numpy as np

from recsys_spark.kernels.block import Array, Csr
from recsys_spark.kernels.jit import compile_kernel


@compile_kernel
def count_joint_states(
    left: Csr, indptr: Array, right_indices: Array, right: Csr, level_count: int, user_count: int
) -> Array:
    """Return float32 contingency tables [pairs, right level, left level] of user counts.

    `left` and `right` are items × users, with rating levels as values. `indptr` and `right_indices` list the `right`
    rows that each `left` row is paired with.
    """
    counts, state = (
        np.zeros((len(right_indices), level_count + 1, level_count + 1), np.float32),
        np.full(user_count, level_count, np.int8),
    )
    for row in range(len(indptr) - 1):
        totals = np.zeros(level_count + 1, np.float32)
        totals[level_count] = user_count - (left.indptr[row + 1] - left.indptr[row])
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            state[left.cols[entry]] = left.values[entry]
            totals[int(left.values[entry])] += 1
        for pair in range(indptr[row], indptr[row + 1]):
            for entry in range(right.indptr[right_indices[pair]], right.indptr[right_indices[pair] + 1]):
                counts[pair, int(right.values[entry]), state[right.cols[entry]]] += 1
            for column in range(level_count + 1):
                counts[pair, level_count, column] = totals[column] - counts[pair, :level_count, column].sum()
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            state[left.cols[entry]] = level_count
    return counts


@compile_kernel
def compute_mutual_information(counts: Array) -> Array:
    """Return the mutual information in nats [tables] of the contingency tables `counts` [tables, rows, columns]."""
    information, row_sums, column_sums = np.zeros(len(counts)), np.empty(counts.shape[1]), np.empty(counts.shape[2])
    for index, table in enumerate(counts):
        row_sums[:] = column_sums[:] = 0
        for row, col in np.ndindex(table.shape):
            row_sums[row] += table[row, col]
            column_sums[col] += table[row, col]
        total = row_sums.sum()
        for row, col in np.ndindex(table.shape):
            if table[row, col]:
                information[index] += (
                    table[row, col] / total * np.log(table[row, col] * total / (row_sums[row] * column_sums[col]))
                )
    return information
