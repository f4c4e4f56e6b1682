"""Item features: text, titles, categories, attributes and embedding vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from recsys_spark.dataset.attributes import Attributes, AttributeTable
from recsys_spark.dataset.catalog_columns import CatalogColumns
from recsys_spark.dataset.corpus import TextCorpus, TextTable
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.labels import Labels
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.engine.layout import Layout
from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.factors import normalize_dense_rows

VECTOR_COMPONENTS_PER_ENTRY = 4  # for layouts: the vector components that count as one sparse entry


@dataclass(frozen=True)
class ItemTable:
    """An item table as it was read."""

    text: TextTable
    titles: Rows | None
    categories: Rows | None
    attributes: AttributeTable | None = None
    vectors: Rows | None = None
    vector_columns: Sequence[str] = ()
    columns: AttributeTable | None = None  # all that can be filtered by, of which `attributes` are a subset
    taxonomy: Sequence[str] = ()  # as in `CatalogColumns`
    price_column: str | None = None

    @property
    def rows(self) -> Rows:
        return self.text.rows

    def estimate_entry_counts(self, items: Index) -> Array:
        """Return the size of the terms and the vector of each of `items`, in sparse entries."""
        dimension = self.vectors.stats.vector_dimension if self.vectors else 0
        return self.rows.count_rows_by_id("item", items) + dimension // VECTOR_COMPONENTS_PER_ENTRY


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    """The content of the item table, by item index. A feature that the table lacks is None."""

    corpus: TextCorpus | None = None
    titles: Labels | None = None
    categories: Labels | None = None
    attributes: Attributes | None = None
    vectors: Blocks[Block] | None = None  # the row value `vector`: L2-normalized, or zeros for an item without one
    vector_columns: Sequence[str] = ()
    columns: CatalogColumns = field(default_factory=CatalogColumns)

    @classmethod
    def from_table(cls, engine: Engine, table: ItemTable, items: Index, layout: Layout) -> ItemFeatures:
        """Return the features in `table` for each of `items`, with blocks in `layout`."""
        corpus = TextCorpus.from_table(engine, table.text, items, layout) if len(table.text.terms) else None
        attributes = Attributes.from_table(table.attributes, items) if table.attributes else None
        features = cls().with_table(engine, table, items, layout)
        return replace(features, corpus=corpus, attributes=attributes, vector_columns=table.vector_columns)

    def with_table(self, engine: Engine, table: ItemTable, items: Index, layout: Layout) -> ItemFeatures:
        """Return the features updated from `table`, for new and known items. `items` starts with the known items.

        Raises:
            DataError: If the vectors of `table` differ in dimension from the stored ones.
        """

        def update_labels(stored: Labels | None, rows: Rows | None, is_multivalued: bool) -> Labels | None:
            if rows is None:
                return stored
            values = Index.from_ids(rows.ids[rows.sides[-1]])
            values_by_item = (
                rows.pack_pairs(engine, items, values, layout)
                .map(lambda block: (block if is_multivalued else block.take_first_entries(1)).drop_empty_rows())
                .collect()
            )
            return (stored or Labels.create_empty()).with_values(values_by_item, values, len(items))

        columns = self.columns.with_table(table.columns, items) if table.columns else self.columns
        attributes = self.attributes
        if attributes and table.attributes:
            attributes = attributes.with_table(table.attributes, items)
        return ItemFeatures(
            corpus=self.corpus.with_rows(table.rows, items, layout) if self.corpus else None,
            titles=update_labels(self.titles, table.titles, is_multivalued=False),
            categories=update_labels(self.categories, table.categories, is_multivalued=True),
            attributes=attributes,
            vectors=_update_vectors(engine, self.pad_items(layout).vectors, table.vectors, items, layout),
            vector_columns=self.vector_columns,
            columns=replace(
                columns,
                taxonomy=columns.taxonomy or list(table.taxonomy),
                price_column=columns.price_column or table.price_column,
            ),
        )

    def pad_items(self, layout: Layout) -> ItemFeatures:
        """Return the features extended to the rows of `layout`. The added items have no text and no vector."""
        item_indices = np.arange(layout.row_count)
        corpus = self.corpus
        if corpus:
            corpus = replace(corpus, counts=corpus.counts.gather_rows(item_indices, layout))
        vectors = self.vectors.gather_rows(item_indices, layout) if self.vectors else None
        return replace(self, corpus=corpus, vectors=vectors)


def _update_vectors(
    engine: Engine, stored: Blocks[Block] | None, rows: Rows | None, items: Index, layout: Layout
) -> Blocks[Block] | None:
    """Return the normalized sum of each item's vectors in `rows`, or its `stored` vector if that sum is zero."""
    if rows is None:
        return stored
    dimension = rows.stats.vector_dimension
    if stored:
        stored_dimension = max(stored.map(lambda block: block.row_values["vector"].shape[1]).collect_values())
        if stored_dimension != dimension:
            raise DataError(
                f"{rows.name} has vectors of length {dimension}, but the model's have length {stored_dimension}. "
                "Compute them with the encoder that was used for training.",
                rows.name,
            )

    def sum_vectors(entries: Block) -> Block:
        sums = entries.reduce_by_row(np.add, entries.entry_values["vector"])
        return Block.of_rows(entries.rows, vector=normalize_dense_rows(sums))

    def fill_missing_vectors(added: Block, stored: Block) -> Block:
        vectors = added.row_values["vector"]
        has_vector = vectors.any(1, keepdims=True)
        return added.with_row_values(vector=np.where(has_vector, vectors, stored.row_values["vector"]))

    # A chunk without vectors does not know their dimension.
    reshaped_chunks = rows.chunks.map(
        lambda chunk: replace(chunk, columns=chunk.columns | {"vector": chunk.columns["vector"].reshape(-1, dimension)})
    )
    added = replace(rows, chunks=reshaped_chunks).pack_blocks(engine, items, None, layout, sum_vectors)
    return (added.map(fill_missing_vectors, stored) if stored else added).cache()
