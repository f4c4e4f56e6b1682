"""The sums of the linear ranker, whose terms are products of two features."""

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.jit import compile_kernel


@compile_kernel
def add_weighted_products(indices: Array, weights: Array, left: Array, right: Array, sums: Array) -> None:
    """For each term t with `indices[t] == (s, i, j)`, add `weights[t] · left[i] · right[j]` to `sums[s]`.

    `indices` is int64, and the other arrays are float32.
    """
    for term in range(len(weights)):
        sum_index, left_index, right_index = indices[term, 0], indices[term, 1], indices[term, 2]
        for column in range(sums.shape[1]):
            sums[sum_index, column] += weights[term] * (left[left_index, column] * right[right_index, column])
