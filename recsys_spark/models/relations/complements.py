"""Complements: the items of other categories that are bought together with item i.

s(i,j) = (c(i,j) + P(j | the groups of i)) / (n(i) + 1) / (n(j) + 1)^0.3

c and n count sessions, in which an event weighs by its type: with the default weights, a view is a tenth of a purchase.
The groups of an item are its categories or, without any in the catalog, its main terms. They decide for rare items.
"""

from collections.abc import Iterator

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.profiles import CHUNK_BYTES, keep_largest_entries, sum_weighted_vectors
from recsys_spark.models.relations.co_occurrence import Occurrences, scale_rows
from recsys_spark.models.relations.search import RelationSearch, Signal, join_signals
from recsys_spark.models.relations.taxonomy import get_finest_matrix, list_category_matrices

POPULARITY_POWER = 0.3
MAX_GROUP_TERMS = 500
TERMS_PER_ITEM = 3
BEST_SELLER_COUNT = 1000  # They follow all other complements, and are all that an item without groups has.
BEST_SELLER_WEIGHT = 0.01
SAME_CATEGORY_PENALTY = -10.0  # It makes any score negative.


def build_complement_search(data: Dataset) -> RelationSearch:
    sessions = Occurrences.from_sessions(data, full_amount=max([1.0, *data.feedback.event_weights.values()]))
    counts = sessions.count_items()
    query_factors = 1 / (counts + 1)
    neighbor_factors = query_factors**POPULARITY_POWER
    signals = [
        sessions.to_signal(query_factors, neighbor_factors),
        _build_best_seller_signal(data, counts, query_factors, neighbor_factors),
    ]
    matrices = list_category_matrices(data)
    if (groups := _find_groups(data, matrices)) is not None:
        signals.append(_build_group_signal(sessions, groups, counts, query_factors, neighbor_factors))
    for matrix in matrices:
        if matrix is matrices[0] or matrix is get_finest_matrix(matrices):
            penalties = scale_rows(matrix, np.full(len(counts), SAME_CATEGORY_PENALTY))
            neighbors = matrix.filter_entries(matrix.repeat_per_entry(counts > 0))
            signals.append(Signal.from_driver_blocks(data, penalties, scale_rows(neighbors, np.ones(len(counts)))))
    return RelationSearch([join_signals(signals)])


def _find_groups(data: Dataset, category_matrices: list[Block]) -> Block | None:
    """Return an items × groups block whose rows sum to 1, or None if there are neither categories nor text."""
    if category_matrices:
        groups = get_finest_matrix(category_matrices)
    elif data.has_text:
        vectors = data.text.compute_unit_vectors(data.text.select_frequent_terms(MAX_GROUP_TERMS))
        groups = vectors.map(lambda block: keep_largest_entries(block, TERMS_PER_ITEM)).collect()
    else:
        return None
    return groups.to_vectors(np.ones(len(groups.cols))).discount_by_length(1)


def _build_group_signal(
    sessions: Occurrences, groups: Block, counts: Array, query_factors: Array, neighbor_factors: Array
) -> Signal:
    """Return the term of P(j | group) = Σ c(i,j) / (Σ n(i) + 1), over the items i of the group."""
    data = sessions.data
    item_count = len(data.items)
    group_counts = groups.sum_by_column(groups.width, scale_rows(groups, counts).entry_values["value"]) + 1

    def count_by_group(block: Block) -> Iterator[Block]:
        block = block.filter_entries(block.repeat_per_entry(block.lengths > 1))
        session_groups = sum_weighted_vectors(block, groups)
        for items in block.transpose_entries(item_count).drop_empty_rows().split_into_chunks(CHUNK_BYTES):
            yield sum_weighted_vectors(items, session_groups)

    def normalize_counts(rows: Array, partial_counts: list[Block]) -> Block:
        pairs = Block.merge_entries(rows, partial_counts).sum_duplicates()
        return scale_rows(pairs.to_vectors(pairs.entry_values["value"] / group_counts[pairs.cols]), neighbor_factors)

    layout = data.get_layout("items")
    queries = data.engine.scatter_block(scale_rows(groups, query_factors), layout)
    return Signal(queries, sessions.blocks.shuffle_rows(count_by_group, layout, normalize_counts), groups.width)


def _build_best_seller_signal(data: Dataset, counts: Array, query_factors: Array, neighbor_factors: Array) -> Signal:
    every_item = Block.from_shared_columns(np.arange(len(counts), dtype=np.int32), np.zeros(1, np.int32))
    is_best_seller = np.isin(every_item.rows, np.argsort(-counts, kind="stable")[:BEST_SELLER_COUNT]) & (counts > 0)
    shares = BEST_SELLER_WEIGHT * divide_or_zero(counts, counts.sum())
    neighbors = scale_rows(every_item.filter_entries(is_best_seller), shares * neighbor_factors)
    return Signal.from_driver_blocks(data, scale_rows(every_item, query_factors), neighbors)
