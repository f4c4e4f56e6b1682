"""Nearest-neighbor search over users or items, exact or approximate."""

from __future__ import annotations

import numpy as np

from recsys_spark import run_log
from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import ALLOW_ALL, BlockJoin, search_symmetric_top_k
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.collaborative import graph, similarity
from recsys_spark.settings import Side

# The cost of finding, sending and merging one more candidate, in co-ratings.
MEMORY_CANDIDATE_COST, SPARK_CANDIDATE_COST = 100, 700
# Costs in co-ratings, of which one core processes about 2e9 per second.
MAX_EXACT_COST = 5e11
GRAPH_COST_PER_ROW = 5e5
GRAPH_COST_PER_ENTRY = 6e3


class NeighborSearch(Cacheable):
    """Finds the nearest neighbors of the rows of `side`. Results are sorted by descending similarity."""

    def __init__(self, data: Dataset, settings: similarity.SimilaritySettings, side: Side) -> None:
        self.data = data
        self.settings = settings
        self.side = side
        self.scorer = similarity.create_scorer(settings)
        row_count = len(data.get_index(side))
        self.k = row_count if settings.neighbors == "all" else min(settings.neighbors, row_count)

    @property
    def vectors(self) -> Blocks[Block]:
        return self.cached_values.get_or_compute(
            "vectors", lambda: self.build_vectors(self.data.sample_long_histories()).cache()
        )

    def build_vectors(self, histories: Blocks[Block]) -> Blocks[Block]:
        """Return the vectors of `histories`, with columns numbered by descending frequency, as `DotScan` prefers."""
        ranks = self._get_column_ranks()
        vectors = similarity.build_vectors(self.data, self.settings, self.side, histories)
        return vectors.map(lambda block: block.remap_columns(ranks).sort_columns())

    @property
    @cached
    def column_counts(self) -> Array:
        """For each column of `vectors`, the number of rows that have an entry in it."""
        return np.sort(self._get_unsorted_counts())[::-1]

    @cached
    def _get_column_ranks(self) -> Array:
        return np.argsort(np.argsort(-self._get_unsorted_counts(), kind="stable")).astype(np.int32)

    def _get_unsorted_counts(self) -> Array:
        return (
            self.data.stats.item_counts
            if self.side == "users"
            else np.minimum(self.data.stats.user_counts, self.data.max_history_length)
        )

    @property
    @cached
    def co_rating_count(self) -> float:
        return float(np.square(self.column_counts, dtype=float).sum())

    @property
    @cached
    def uses_graph(self) -> bool:
        """Whether NN-descent is used. It depends only on the data, so cluster size cannot change the neighbors."""
        row_count = len(self.data.get_index(self.side))
        exact_cost = self.co_rating_count + min(8 * self.co_rating_count, row_count**2)
        is_exact_too_slow = exact_cost > max(
            MAX_EXACT_COST, GRAPH_COST_PER_ROW * row_count + GRAPH_COST_PER_ENTRY * self.data.pair_count
        )
        uses_graph = self.settings.search == "graph" or (
            self.settings.search == "auto" and is_exact_too_slow and self.k < row_count
        )
        method = "graph" if uses_graph else "exact"
        run_log.log_status(
            f"Neighbors of {self.side}: {method} search, for {self.co_rating_count:.2g} co-ratings", persistent=True
        )
        return uses_graph

    def find_all_neighbors(self, is_eligible: Array = ALLOW_ALL) -> Blocks[Block]:
        """Return the neighbors of every training row, excluding itself and, if given, the rows not in `is_eligible`."""
        layout = self.vectors.layout
        candidate_cost = MEMORY_CANDIDATE_COST if isinstance(self.data.engine, MemoryEngine) else SPARK_CANDIDATE_COST
        is_symmetric_faster = (
            self.co_rating_count > max(candidate_cost * len(layout) * self.k, layout.row_count) * layout.row_count
        )
        if is_symmetric_faster and not self.uses_graph:
            return search_symmetric_top_k(self.vectors, self.scorer, self.k, is_eligible)
        return self.search_top_k(self.k, self.vectors.map(lambda block: _build_mask(block, block.rows, is_eligible)))

    def search_top_k(self, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return the `k` nearest neighbors that `masks` allow, for each row of `masks`."""
        if not self.uses_graph or masks.reduce(lambda mask: len(mask.excluded)) < self.vectors.layout.row_count:
            return BlockJoin(self.vectors, self.vectors, self.scorer).search_top_k(k, masks)
        return graph.run_nn_descent(
            self.vectors, self.column_counts, self.scorer, k, masks.cache(), self.data.settings.seed
        )

    def find_user_neighbors(
        self, users: UserBatch, queries: Blocks[Block] | None = None, min_history_length: int = 1
    ) -> Blocks[Block]:
        """Return the neighbors of `users` among the training users, excluding each user's stored row.

        `queries` replaces the histories of `users`. A neighbor has at least `min_history_length` items.
        """
        queries = queries or users.histories
        is_eligible = self._find_eligible_users(min_history_length)
        if users.histories is self.data.histories and (self.uses_graph or queries is users.histories):
            return self.find_all_neighbors(ALLOW_ALL if self.uses_graph else is_eligible)
        user_indices = users.user_indices
        masks = queries.map(lambda block: _build_mask(block, user_indices[block.rows], is_eligible))
        return BlockJoin(self.build_vectors(queries), self.vectors, self.scorer).search_top_k(self.k, masks)

    @cached
    def _find_eligible_users(self, min_history_length: int) -> Array:
        """Return whether each user can be a neighbor, or an empty array if all users with a history can."""
        counts = self.data.stats.user_counts
        is_eligible = counts >= min_history_length
        return is_eligible[:0] if is_eligible[counts > 0].all() else is_eligible


def _build_mask(block: Block, stored_rows: Array, is_eligible: Array) -> Mask:
    """Return the mask that allows each row of `block` the neighbors in `is_eligible`, except its own stored row."""
    return Mask(Block.of_rows(block.rows), allowed=is_eligible).with_excluded_columns(stored_rows)
