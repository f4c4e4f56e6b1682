"""Balanced Winnow with a margin.

Each term has a weight for and a weight against, exp(θ) and exp(−θ). On a mistake, both are multiplied:
θ moves by the rate times the term's share of the item.
"""

import numpy as np

from recsys_spark.kernels.block import Array, Csr
from recsys_spark.kernels.jit import compile_kernel


@compile_kernel
def train_winnow(
    indptr: Array,
    items: Array,
    labels: Array,
    vectors: Csr,
    width: int,
    rate: float,
    margin: float,
    passes: int,
    max_entry_count: int,
) -> tuple[Array, Array, Array]:
    """Train one classifier per row of `indptr`. Return the net weights, averaged over `passes`, as CSR arrays.

    `items` [examples] index the rows of `vectors`. The sign of each of the float32 `labels` [examples] is the class,
    and its magnitude is the sample weight.
    """
    out_indptr, cols, values = (
        np.zeros(len(indptr), np.int64),
        np.empty(max_entry_count + 1, np.int32),
        np.empty(max_entry_count, np.float32),
    )
    positive_weights, net_weights, weight_sums = (
        np.ones(width, np.float32),
        np.zeros(width, np.float32),
        np.zeros(width, np.float32),
    )
    touched_by, count = np.full(width, -1, np.int32), 0
    for row in range(len(indptr) - 1):
        for _ in range(passes):
            for example in range(indptr[row], indptr[row + 1]):
                start, stop, label = vectors.indptr[items[example]], vectors.indptr[items[example] + 1], labels[example]
                score = np.float32(0)
                for index in range(start, stop):
                    score += net_weights[np.uint64(vectors.cols[index])] * vectors.values[index]
                if score * np.sign(label) >= margin:
                    continue
                for index in range(start, stop):
                    col, step = (
                        np.uint64(vectors.cols[index]),
                        np.float32(1 + rate * abs(label) * vectors.values[index]),
                    )
                    positive_weights[col] = positive_weights[col] * step if label > 0 else positive_weights[col] / step
                    net_weights[col] = positive_weights[col] - 1 / positive_weights[col]
                    cols[count] = col
                    count += touched_by[col] != row
                    touched_by[col] = row
            for index in range(out_indptr[row], count):
                weight_sums[cols[index]] += net_weights[cols[index]]
        for index in range(out_indptr[row], count):
            col = cols[index]
            values[index], weight_sums[col], net_weights[col], positive_weights[col] = (
                weight_sums[col] / passes,
                0,
                0,
                1,
            )
        out_indptr[row + 1] = count
    return out_indptr, cols[:count], values[:count]
