"""Sparse profiles: for each user, a weighted sum of the vectors of some items."""

import numpy as np

from recsys_spark.kernels.block import Array, Block, Csr
from recsys_spark.kernels.jit import compile_kernel

CHUNK_BYTES = 2**18  # of histories: their profiles are about a hundred times as large until they are cut


def sum_weighted_vectors(weights: Block, vectors: Block) -> Block:
    """Return the sparse product `weights` · `vectors`, with unsorted columns. Items without a vector are skipped."""
    known = weights.with_entry_values(**weights.entry_values, position=vectors.find_rows(weights.cols))
    known = known.filter_entries(known.entry_values["position"] >= 0)
    max_entry_count = int(
        np.minimum(known.sum_by_row(vectors.lengths[known.entry_values["position"]]), vectors.width).sum()
    )
    indptr, cols, values = _sum_vectors(
        known.indptr,
        known.entry_values["position"],
        known.to_csr().values,
        vectors.to_csr(),
        vectors.width,
        max_entry_count,
    )
    return Block(weights.rows, indptr, cols, {"value": values})


def keep_largest_entries(profiles: Block, count: int) -> Block:
    """Keep the `count` entries per row with the largest absolute `size` (by default `value`), sorted by column."""
    sizes = np.abs(profiles.entry_values.get("size", profiles.entry_values["value"])).astype(np.float32)
    ties = ~profiles.cols.astype(np.uint32)  # they go to the lower column
    keys = sizes.view(np.uint32).astype(np.int64) << 32 | ties
    thresholds, indptr = np.zeros(len(profiles), np.int64), profiles.indptr.tolist()
    for row in np.flatnonzero(profiles.lengths > count).tolist():
        thresholds[row] = np.partition(keys[indptr[row] : indptr[row + 1]], -count)[-count]
    return (
        profiles.to_vectors(profiles.entry_values["value"])
        .filter_entries((sizes > 0) & (keys >= profiles.repeat_per_entry(thresholds)))
        .sort_columns()
    )


@compile_kernel
def _sum_vectors(
    indptr: Array, positions: Array, weights: Array, vectors: Csr, width: int, max_entry_count: int
) -> tuple[Array, Array, Array]:
    """Return the int64 indptr, int32 columns and float32 values of the product. `positions` index the rows of
    `vectors`.
    """
    out_indptr, cols, values = (
        np.zeros(len(indptr), np.int64),
        np.empty(max_entry_count + 1, np.int32),
        np.empty(max_entry_count, np.float32),
    )
    sums, touched_by, count = np.zeros(width), np.full(width, -1, np.int32), 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            weight = np.float64(weights[entry])
            for index in range(vectors.indptr[positions[entry]], vectors.indptr[positions[entry] + 1]):
                col = np.uint64(vectors.cols[index])
                sums[col] += weight * vectors.values[index]
                cols[count] = col
                count += touched_by[col] != row
                touched_by[col] = row
        for index in range(out_indptr[row], count):
            values[index], sums[cols[index]] = sums[cols[index]], 0
        out_indptr[row + 1] = count
    return out_indptr, cols[:count], values[:count]
