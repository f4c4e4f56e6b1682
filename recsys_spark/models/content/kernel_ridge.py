"""Per-user kernel ridge regression of w (or e) over the most popular items, with unrated items as zero.

The kernel K is the cosine of the items' text, or the mean of that and the cosine of their vectors. The regression is
linear in the history, so it reduces to weights between items: (K + λ·I)⁻¹·k(i) for an item i, without itself if it
is one of them.
"""

from __future__ import annotations

import numpy as np
from typing_extensions import Self

from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.profiles import keep_largest_entries
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext, build_cosine_join
from recsys_spark.optimization.ridge import invert_symmetric
from recsys_spark.settings import DEFAULT_ROW_BYTES, ModelSettings, PositiveFloat, PositiveInt, Side, define_setting

ROWS_PER_CHUNK = 256


class KernelRidgeSettings(ModelSettings):
    penalty: PositiveFloat = define_setting(3.0, "The L2 regularization λ, for a kernel with unit diagonal.")
    max_items: PositiveInt = define_setting(4000, "The number of most popular items on which the regression is fitted.")
    neighbors: PositiveInt = define_setting(1000, "The number of largest weights kept for each item.")

    ranges = {"penalty": (0.3, 30.0)}

    def estimate_row_bytes(self, side: Side) -> int:
        return 8 * self.neighbors if side == "items" else DEFAULT_ROW_BYTES


class KernelRidge(Algorithm[KernelRidgeSettings]):
    """Content-based kernel ridge regression on item text and vectors; for cold start in catalogs of thousands."""

    name = "kernel-ridge"
    Settings = KernelRidgeSettings
    item_feature_kinds = ("text", "vectors")

    weights: Blocks[Block]  # for each item, the weights of the most popular items

    @classmethod
    def fit(cls, task: FitContext[KernelRidgeSettings]) -> Self:
        return cls(task=task, weights=_compute_weights(task))

    def item_side(self) -> Blocks[Block]:
        return self.weights if self.weights.layout.row_count == len(self.data.items) else _compute_weights(self.task)

    def build_similarity_join(self, side: Side) -> BlockJoin:
        return (
            build_cosine_join(self.data.text.get_tfidf_vectors())
            if side == "items"
            else super().build_similarity_join(side)
        )


def _compute_weights(task: FitContext[KernelRidgeSettings]) -> Blocks[Block]:
    data = task.data
    neighbor_count = task.settings.neighbors
    item_counts = task.data.stats.item_counts
    term_count = len(task.data.text.terms)
    contents = data.text.get_unit_vectors()
    vectors = data.item_features.vectors
    contents = (
        contents.map(lambda text, embeddings: text.with_row_values(**embeddings.row_values), vectors)
        if vectors
        else contents
    )
    basis = contents.collect_rows(
        np.argsort(-item_counts, kind="stable")[: min(task.settings.max_items, np.count_nonzero(item_counts))]
    )

    def compute_kernel(items: Block) -> Array:
        from scipy.sparse import csr_matrix

        item_matrix, basis_matrix = (
            csr_matrix(block.to_csr()[::-1], (len(block), term_count)) for block in (items, basis)
        )
        text_kernel = (item_matrix @ basis_matrix.T).toarray()
        return (
            (text_kernel + items.row_values["vector"] @ basis.row_values["vector"].T) / 2
            if "vector" in items.row_values
            else text_kernel
        )

    upper = np.triu(invert_symmetric(compute_kernel(basis), task.settings.penalty))
    inverse = upper + np.triu(upper, 1).T

    def compute_chunk_weights(items: Block) -> Block:
        basis_indices = basis.find_rows(items.rows)
        self_indices = basis_indices[basis_indices >= 0]
        values = np.empty((len(items), len(basis)), np.float32)
        values[basis_indices < 0] = compute_kernel(items.take_rows(np.flatnonzero(basis_indices < 0))) @ inverse
        values[basis_indices >= 0] = -inverse[self_indices] / inverse[self_indices, self_indices][:, None]
        values[basis_indices >= 0, self_indices] = 0
        return keep_largest_entries(Block.from_dense(items.rows, values, basis.rows), neighbor_count)

    def compute_block_weights(items: Block) -> Block:
        return Block.stack_rows(
            [
                compute_chunk_weights(items.slice_rows(start, start + ROWS_PER_CHUNK))
                for start in range(0, len(items), ROWS_PER_CHUNK)
            ]
        )

    return contents.map(compute_block_weights).cache()
