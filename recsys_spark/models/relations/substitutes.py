"""Substitutes: the items that a visitor considers instead of item i.

s(i,j) = 0.8 · c(i,j) / ((n(i) + 3)^0.75 · (n(j) + 3)^0.25), the mean over sessions and users
       + 0.006 · shared categories + [same finest category] · (0.012 · price closeness + 0.03 · log popularity of j)
       + 0.012 · the cosine of their texts + 0.012 · the cosine of their vectors
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.models.relations.co_occurrence import Occurrences, scale_rows
from recsys_spark.models.relations.search import RelationSearch, Signal, join_signals
from recsys_spark.models.relations.taxonomy import get_finest_matrix, keep_popular_items, list_category_matrices

CO_VIEW_WEIGHT = 0.8
CATEGORY_WEIGHT = 0.006
PRICE_WEIGHT = 0.012
POPULARITY_WEIGHT = 0.03
CONTENT_WEIGHT = 0.012
COUNT_SMOOTHING = 3.0
QUERY_POWER = 0.75
PRICE_BIN_WIDTH = 0.25  # of the natural logarithm
PRICE_BIN_REACH = 4  # Closeness falls linearly to 0 at this many bins.
# These limits keep the cost linear in the size of the catalog.
MAX_CATEGORY_ITEMS = 5000  # The most popular items of a category get its credit.
MAX_TERM_ITEMS = 20_000  # A more frequent term is ignored.


def build_substitute_search(data: Dataset, popularity: Array) -> RelationSearch:
    signals = [*_iter_co_view_signals(data), *_iter_category_signals(data, popularity)]
    if data.has_text:
        signals.append(_build_text_signal(data))
    joins = [join_signals(signals)]
    if vectors := data.item_features.vectors:
        queries = vectors.map(lambda block: block.with_row_values(vector=CONTENT_WEIGHT * block.row_values["vector"]))
        joins.append(BlockJoin(queries.cache(), vectors, DenseScorer()))
    return RelationSearch(joins)


def _iter_co_view_signals(data: Dataset) -> Iterator[Signal]:
    matrices = [Occurrences.from_histories(data)]
    if data.events is not None:
        matrices.append(Occurrences.from_sessions(data, full_amount=1))
    for occurrences in matrices:
        counts = occurrences.count_items() + COUNT_SMOOTHING
        yield occurrences.to_signal(CO_VIEW_WEIGHT / len(matrices) / counts**QUERY_POWER, counts ** (QUERY_POWER - 1))


def _iter_category_signals(data: Dataset, popularity: Array) -> Iterator[Signal]:
    matrices = list_category_matrices(data)
    if not matrices:
        return
    finest = get_finest_matrix(matrices)
    log_popularity = np.log1p(popularity) / (np.log1p(popularity.max()) or 1)
    for matrix in matrices:
        weights = CATEGORY_WEIGHT / len(matrices) + (matrix is finest) * POPULARITY_WEIGHT * log_popularity
        unit_vectors = matrix.to_vectors(np.ones(len(matrix.cols))).normalize_rows()
        yield Signal.from_driver_blocks(
            data, unit_vectors, keep_popular_items(scale_rows(unit_vectors, weights), popularity, MAX_CATEGORY_ITEMS)
        )
    columns = data.item_features.columns
    if columns.price_column:
        prices = data.pad_items(np.asarray(columns.get_column(columns.price_column, "price")))
        queries, neighbors = _build_price_vectors(finest.take_first_entries(1), prices)
        yield Signal.from_driver_blocks(data, queries, keep_popular_items(neighbors, popularity, MAX_CATEGORY_ITEMS))


def _build_price_vectors(categories: Block, prices: Array) -> tuple[Block, Block]:
    """Return the two sides of the price term. A column is a price bin within a category."""
    priced = categories.filter_entries(categories.repeat_per_entry(prices > 0))
    bins = np.floor(np.log(priced.repeat_per_entry(prices)) / PRICE_BIN_WIDTH).astype(np.int64)
    distances = np.arange(1 - PRICE_BIN_REACH, PRICE_BIN_REACH)
    keys = (priced.cols.astype(np.int64) * 2**32 + bins)[:, None] + distances
    cols = np.unique(keys.ravel(), return_inverse=True)[1].astype(np.int32).reshape(keys.shape)
    closeness = np.tile(1 - abs(distances) / PRICE_BIN_REACH, len(bins))
    queries = Block(priced.rows, priced.indptr * len(distances), cols.ravel()).to_vectors(closeness)
    neighbors = replace(priced, cols=cols[:, PRICE_BIN_REACH - 1].copy())
    return queries, neighbors.to_vectors(np.full(len(bins), PRICE_WEIGHT))


def _build_text_signal(data: Dataset) -> Signal:
    is_selective = data.text.document_frequencies <= MAX_TERM_ITEMS
    vectors = data.text.get_unit_vectors().map(lambda block: block.filter_entries(is_selective[block.cols])).cache()
    queries = vectors.map(lambda block: block.to_vectors(CONTENT_WEIGHT * block.entry_values["value"]))
    return Signal(queries, vectors, len(is_selective))
