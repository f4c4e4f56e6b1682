"""Approximate nearest neighbors by NN-descent (Dong, Charikar and Li, 2011), built on the engine's operations.

Rows for which exact search is cheap are searched exactly. The others are initialized from the rows that share their
rarest columns. Each iteration scores the unvisited rows with the most two-hop paths, and keeps the top k.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from recsys_spark import run_log
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block, to_indptr
from recsys_spark.kernels.hashing import hash_uniform_per_entry
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.kernels.top_k import select_top_k

MAX_ITERATIONS = 8
CONVERGENCE_THRESHOLD = 0.04  # a row converges once an iteration replaces a smaller fraction of neighbors


class SearchBudget(NamedTuple):
    max_co_ratings: int  # the maximum cost of initializing a row
    edge_count: int  # the top outgoing edges, and the top incoming edges, that paths follow
    candidate_count: int  # the candidates scored per row and iteration


SEARCH_BUDGET = SearchBudget(max_co_ratings=20_000, edge_count=25, candidate_count=100)


@dataclass(frozen=True)
class SearchState:
    """One block's current neighbors, a mask that also excludes visited rows, and the unconverged rows."""

    neighbors: Block
    unvisited: Mask
    is_active: Array


def run_nn_descent(
    vectors: Blocks[Block], column_counts: Array, scorer: SparseScorer, k: int, masks: Blocks[Mask], seed: int
) -> Blocks[Block]:
    """Return approximately the `k` nearest rows of `vectors` under `scorer` that `masks` allow.

    `column_counts` holds the number of rows with an entry in each column. `seed` seeds the initial sample.
    """
    (max_co_ratings, edge_count, candidate_count) = SEARCH_BUDGET
    exact_join = BlockJoin(vectors, vectors, scorer)
    requested_k = k
    k = max(k, edge_count)

    def find_expensive_rows(block: Block, mask: Mask) -> Array:
        return (block.sum_by_row(column_counts[block.cols]) > max_co_ratings) & (mask.candidates is None)

    def sample_entries(block: Block) -> Block:
        return block.filter_entries(
            hash_uniform_per_entry(seed, block) * column_counts[block.cols] < max_co_ratings / 8
        )

    def create_state(block: Block, neighbors: Block, mask: Mask) -> SearchState:
        return SearchState(neighbors, mask, find_expensive_rows(block, mask))

    cheap_join = replace(
        exact_join,
        left=vectors.map(
            lambda block, mask: block.filter_entries(block.repeat_per_entry(~find_expensive_rows(block, mask))), masks
        ),
    )
    states = vectors.map(create_state, cheap_join.search_top_k(k, masks), masks).cache()
    rarest_entries = vectors.map(
        lambda block, state: _select_rarest_columns(
            block.filter_entries(block.repeat_per_entry(state.is_active)), column_counts, max_co_ratings
        ),
        states,
    )
    candidate_join = BlockJoin(rarest_entries, vectors.map(sample_entries), SparseScorer())
    for iteration in range(MAX_ITERATIONS):
        unvisited = states.map(lambda state: state.unvisited)
        candidates = candidate_join.search_top_k(
            candidate_count if iteration else max(candidate_count, k), unvisited
        ).map(Block.sort_columns)
        states = states.map(partial(_update_neighbors, k), exact_join.score_pairs(candidates), masks).cache()
        active_count = states.reduce(lambda state: int(state.is_active.sum()))
        run_log.log_status(f"graph round {iteration + 1}, {active_count:,} rows not converged", persistent=True)
        if active_count <= CONVERGENCE_THRESHOLD * vectors.layout.row_count or iteration == MAX_ITERATIONS - 1:
            break
        incoming = (
            states.map(lambda state: state.neighbors.take_first_entries(edge_count))
            .transpose_to(vectors.layout)
            .cache()
        )
        candidate_join = BlockJoin(
            states.map(partial(_select_first_hops, edge_count), incoming), incoming, SparseScorer()
        )
    return states.map(lambda state: state.neighbors.take_first_entries(requested_k))


def _select_rarest_columns(block: Block, column_counts: Array, budget: int) -> Block:
    """Return each row's rarest columns whose total count of co-ratings is within `budget`."""
    order = np.lexsort((column_counts[block.cols], block.entry_row_indices))
    cumulative_costs = to_indptr(np.minimum(column_counts[block.cols[order]], budget / 8).astype(np.int64))
    is_kept = np.empty(len(order), bool)
    is_kept[order] = cumulative_costs[1:] - block.repeat_per_entry(cumulative_costs[block.indptr[:-1]]) <= budget
    return block.filter_entries(is_kept)


def _select_first_hops(edge_count: int, state: SearchState, incoming: Block) -> Block:
    edges = Block.merge_entries(
        incoming.rows, [state.neighbors.take_first_entries(edge_count), select_top_k(incoming, edge_count)]
    )
    hops, duplicates = edges.filter_entries(edges.repeat_per_entry(state.is_active)).sort_columns().group_duplicates()
    return hops.to_vectors(duplicates.compute_row_maxima(duplicates.entry_values["value"]))


def _update_neighbors(k: int, state: SearchState, scored: Block, mask: Mask) -> SearchState:
    neighbors = select_top_k(Block.merge_entries(scored.rows, [state.neighbors, scored]), k, mask)
    new_neighbor_counts = neighbors.sum_by_row(scored.contains_entries(neighbors))
    unvisited = replace(state.unvisited, excluded=Block.union_entries([state.unvisited.excluded, scored]))
    return SearchState(neighbors, unvisited, new_neighbor_counts > CONVERGENCE_THRESHOLD * k)
