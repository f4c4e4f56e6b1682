"""Item text as term counts, and the TF-IDF vectors that are derived from them.

TF = f(i,t) / max over t' of f(i,t')      IDF = ln(n / n(t)), for the n items that have text
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark import run_log
from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Array, Block

TextColumnOptions = dict[str, dict[str, Any]]  # the `language`, `separator` and `weight` of each text column


@dataclass(frozen=True)
class TextTable:
    """The tokenized text of an item table."""

    rows: Rows  # with the columns item, term and count
    plan: TextColumnOptions
    terms: pa.Array
    words: pa.Array  # the most frequent surface form of each term


@dataclass(frozen=True, eq=False)
class TextCorpus(Cacheable):
    """The vocabulary and the term counts of all items."""

    plan: TextColumnOptions
    terms: Index  # stems and list values
    words: Index  # the display form of each term
    document_frequencies: Array  # n(t)
    document_count: int  # n
    counts: Blocks[Block]  # items × terms; the row value `highest` is the item's maximum count

    @classmethod
    def from_table(cls, engine: Engine, text: TextTable, items: Index, layout: Layout) -> TextCorpus:
        """Build the corpus of `text`, with one row for each of `items` in `layout`, and log its size."""
        terms = Index.from_ids(text.terms)
        term_count = len(text.terms)
        words = Index(text.words.take(Index(text.terms).find_indices(terms.ids)))
        counts = _pack_term_counts(engine, text.rows, items, terms, layout).cache()
        document_frequencies, document_count = counts.reduce(
            lambda block: (block.sum_by_column(term_count), np.count_nonzero(block.lengths))
        )
        column_kinds = {
            name: "list" if options["separator"] else f"language {options['language']}"
            for name, options in text.plan.items()
        }
        facts = {"columns": column_kinds, "with_text": int(document_count), "terms": term_count}
        run_log.record_fact("data", "items", facts)
        description = ", ".join(f"{name} ({kind})" for name, kind in column_kinds.items())
        run_log.log.info(
            f"Text: {description}; {document_count:,} of {len(items):,} items have text; {term_count:,} terms"
        )
        return cls(text.plan, terms, words, document_frequencies, int(document_count), counts)

    def with_rows(self, rows: Rows, items: Index, layout: Layout) -> TextCorpus:
        """Return a corpus in which `rows` add or replace the text of their items. Vocabulary and IDF do not change."""
        source_rows = np.arange(len(items))
        source_rows[items.find_indices(rows.ids["item"])] = -1

        def merge_counts(stored: Block, added: Block) -> Block:
            max_counts = stored.row_values["highest"] + added.row_values["highest"]
            return Block.merge_entries(stored.rows, [stored, added]).with_row_values(highest=max_counts)

        added_counts = _pack_term_counts(self.counts.engine, rows, items, self.terms, layout)
        stored_counts = self.counts.gather_rows(source_rows, layout)
        return replace(self, counts=stored_counts.map(merge_counts, added_counts).cache())

    @property
    def idf(self) -> Array:
        return np.log(self.document_count / np.maximum(self.document_frequencies, 1))

    @cached
    def get_tfidf_vectors(self) -> Blocks[Block]:
        """Return the sparse vector TF · IDF of each item."""
        idf = self.idf

        def compute_tfidf(counts: Block) -> Block:
            term_frequencies = counts.entry_values["count"] / counts.repeat_per_entry(counts.row_values["highest"])
            return _to_nonzero_vectors(counts, term_frequencies * idf[counts.cols])

        return self.counts.map(compute_tfidf)

    def select_frequent_terms(self, max_count: int) -> Array:
        """Return the ascending indices of up to `max_count` terms with the highest document frequency, if above 1."""
        term_count = min(max_count, np.count_nonzero(self.document_frequencies > 1))
        term_indices = np.argsort(-self.document_frequencies, kind="stable")[:term_count]
        return np.sort(term_indices).astype(np.int32)

    @cached
    def get_unit_vectors(self) -> Blocks[Block]:
        """Return the result of `compute_unit_vectors` for all terms."""
        return self.compute_unit_vectors(None)

    def compute_unit_vectors(self, term_indices: Array | None) -> Blocks[Block]:
        """Return L2-normalized vectors of (1 + ln f(i,t)) · IDF, in which repeats of a term count sublinearly.

        Column j is the term `term_indices[j]`. With None, all terms are used.
        """
        idf = self.idf
        column_by_term = np.arange(len(self.terms), dtype=np.int32)
        if term_indices is not None:
            column_by_term[:] = -1
            column_by_term[term_indices] = np.arange(len(term_indices))

        def to_unit_vectors(counts: Block) -> Block:
            weights = (1 + np.log(counts.entry_values["count"])) * idf[counts.cols]
            return _to_nonzero_vectors(counts, weights).remap_columns(column_by_term).normalize_rows()

        return self.counts.map(to_unit_vectors)


def _pack_term_counts(engine: Engine, rows: Rows, items: Index, terms: Index, layout: Layout) -> Blocks[Block]:
    """Return the `items` × `terms` counts of `rows`."""
    term_count = len(terms)

    def sum_term_counts(entries: Block) -> Block:
        counts = entries.sum_duplicates("count")
        counts = counts.with_row_values(highest=counts.compute_row_maxima(counts.entry_values["count"]))
        return counts.filter_entries(counts.cols < term_count)  # An out-of-vocabulary term cannot match anything.

    return rows.pack_blocks(engine, items, terms.with_ids(rows.ids["term"]), layout, sum_term_counts)


def _to_nonzero_vectors(block: Block, values: Array) -> Block:
    return block.to_vectors(values).filter_entries(values != 0)
