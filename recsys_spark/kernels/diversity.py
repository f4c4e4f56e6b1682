"""Diversity re-ranking: greedy selection by score · (1 − variety · the maximum similarity to a selected item)."""

import numpy as np

from recsys_spark.kernels.block import Array, Block, Csr, to_indptr
from recsys_spark.kernels.jit import compile_kernel


def rerank_for_diversity(lists: Block, vectors: Block, variety: float, count: int) -> Block:
    """Return the first `count` selections from each of `lists`. `vectors` holds the items' sparse unit vectors."""
    indptr = to_indptr(np.minimum(lists.lengths, count))
    selected, scores = _select_greedily(
        lists.indptr,
        vectors.find_rows(lists.cols),
        lists.to_csr().values,
        vectors.to_csr(),
        vectors.width,
        variety,
        indptr,
    )
    return Block(lists.rows, indptr, lists.cols[selected], {"value": scores})


@compile_kernel
def _select_greedily(
    indptr: Array, vector_indices: Array, scores: Array, vectors: Csr, width: int, variety: float, out_indptr: Array
) -> tuple[Array, Array]:
    """Return the int64 indices into `scores` of the selected entries, and their float32 adjusted scores.

    Both have the row structure `out_indptr`. `vector_indices` [entries] index the rows of `vectors`.
    """
    selected, out = np.empty(out_indptr[-1], np.int64), np.empty(out_indptr[-1], np.float32)
    adjusted_scores, selected_vector = scores.copy(), np.zeros(width, np.float32)
    for row in range(len(indptr) - 1):
        for out_index in range(out_indptr[row], out_indptr[row + 1]):
            best = indptr[row] + np.argmax(adjusted_scores[indptr[row] : indptr[row + 1]])
            selected[out_index], out[out_index], adjusted_scores[best] = best, adjusted_scores[best], -np.inf
            vector_slice = slice(vectors.indptr[vector_indices[best]], vectors.indptr[vector_indices[best] + 1])
            selected_vector[vectors.cols[vector_slice]] = vectors.values[vector_slice]
            for other in range(indptr[row], indptr[row + 1]):
                similarity = 0.0
                for entry in range(vectors.indptr[vector_indices[other]], vectors.indptr[vector_indices[other] + 1]):
                    similarity += selected_vector[vectors.cols[entry]] * vectors.values[entry]
                adjusted_scores[other] = min(
                    adjusted_scores[other], scores[other] - variety * similarity * abs(scores[other])
                )
            selected_vector[vectors.cols[vector_slice]] = 0
    return selected, out
