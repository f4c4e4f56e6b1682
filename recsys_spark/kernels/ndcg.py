"""The normalized discounted cumulative gain of ranked lists."""

import numpy as np

from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.top_k import select_top_k


def compute_ideal_dcg(gains: Block, k: int) -> Array:
    best = select_top_k(gains, k)
    return best.sum_by_row(best.entry_values["value"] / np.log2(best.indices_in_row + 2))


def compute_ndcg(lists: Block, gains: Block, k: int) -> Array:
    """Return nDCG@`k` for each of the ranked `lists`. `gains` has the same rows, with relevance as `value`."""
    top = lists.take_first_entries(k)
    return divide_or_zero(
        top.sum_by_row(gains.lookup_values(top, "value", 0) / np.log2(top.indices_in_row + 2)),
        compute_ideal_dcg(gains, k),
    )
