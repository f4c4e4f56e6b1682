"""Counting the terms in item rows. Python sees each distinct token once; Arrow and SciPy do the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer

from recsys_spark.dataset.chunks import Chunk, TableStats, ValueCounts
from recsys_spark.ingest.text.words import INLINE_MARKUP, MARKUP, fold_text, split_into_words
from recsys_spark.kernels.block import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

LIST_SEPARATOR = "\x1f"  # between the values of an array column, and between a term and its word
MAX_TERM_LENGTH = 100  # A longer run of letters is data, such as an inlined image.


@dataclass(frozen=True)
class TextAnalyzer:
    """The conversion of one column's text to terms."""

    language: str = "none"
    separator: str = ""  # of a list column, whose values stay whole
    weight: float = 1.0  # how many times each term counts
    stop_words: frozenset[str] = frozenset()

    def split_tokens(self, texts: pa.Array) -> pa.Array:
        """Return each text without markup, as a list of its values or of its whitespace-separated tokens."""
        texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, INLINE_MARKUP, ""), MARKUP, " ")
        return pc.split_pattern(texts, self.separator) if self.separator else pc.utf8_split_whitespace(texts)

    def extract_words(self, token: str) -> list[str]:
        words = " ".join(fold_text(token).split()).splitlines() if self.separator else split_into_words(token)
        return [word for word in words if word not in self.stop_words and len(word) <= MAX_TERM_LENGTH]

    def stem_words(self, words: list[str]) -> list[str]:
        return words if self.language == "none" else Stemmer.Stemmer(self.language, 0).stemWords(words)


def count_terms(rows: pa.Table, analyzers: list[TextAnalyzer], columns: list[pa.Array]) -> Chunk:
    """Return the term counts of `rows`, which have `item` and `problem`. `columns` has the texts for each analyzer."""
    ids = Chunk.from_arrow(rows.select(["item", "problem"]))
    is_valid = rows["problem"].combine_chunks().is_null()
    item_ids = ids.stats.value_counts["item"].values
    spelling_indices: dict[str, int] = {}  # A spelling is a term with one word that stems to it.
    parts = [
        _count_spellings(analyzer, texts.filter(is_valid), ids.columns["item"], len(item_ids), spelling_indices)
        for analyzer, texts in zip(analyzers, columns, strict=True)
    ]
    spelling_counts = _count_pairs(np.empty(0, int), np.empty(0, int), (len(item_ids), len(spelling_indices)))
    for part in parts:
        part.resize(spelling_counts.shape)
        spelling_counts += part
    spellings = pa.array(list(spelling_indices), pa.string())
    terms = pc.list_element(pc.split_pattern(spellings, LIST_SEPARATOR), 0).dictionary_encode()
    stemming = _count_pairs(
        np.arange(len(spellings)), np.asarray(terms.indices), (len(spellings), len(terms.dictionary))
    )
    counts = (spelling_counts @ stemming).tocoo()
    value_counts = {
        "item": ValueCounts(item_ids, np.bincount(counts.row, minlength=len(item_ids))),
        "term": ValueCounts(terms.dictionary, np.bincount(counts.col, minlength=len(terms.dictionary))),
        "spelling": ValueCounts(spellings, np.asarray(spelling_counts.sum(0), np.int64).ravel()),
    }
    stats = TableStats(ids.stats.row_count, ids.stats.error_counts, value_counts, ids.stats.timeline)
    return Chunk(stats, {"item": counts.row, "term": counts.col, "count": counts.data})


def _count_spellings(
    analyzer: TextAnalyzer, texts: pa.Array, item_indices: Array, item_count: int, spelling_indices: dict[str, int]
) -> csr_matrix:
    """Return items × spellings, as (items × tokens) · (tokens × spellings). Add new spellings to `spelling_indices`."""
    token_lists = analyzer.split_tokens(texts)
    tokens = pc.list_flatten(token_lists).dictionary_encode()
    token_items = item_indices[np.asarray(pc.list_parent_indices(token_lists))]
    item_tokens = _count_pairs(token_items, np.asarray(tokens.indices), (item_count, len(tokens.dictionary)))

    words_by_token = [analyzer.extract_words(token) for token in tokens.dictionary.to_pylist()]
    words = [word for token_words in words_by_token for word in token_words]
    spellings = (f"{term}{LIST_SEPARATOR}{word}" for term, word in zip(analyzer.stem_words(words), words, strict=True))
    word_spellings = np.array(
        [spelling_indices.setdefault(spelling, len(spelling_indices)) for spelling in spellings], np.int32
    )
    word_tokens = np.repeat(np.arange(len(words_by_token)), np.array(list(map(len, words_by_token)), int))
    return (
        item_tokens
        * analyzer.weight
        @ _count_pairs(word_tokens, word_spellings, (len(words_by_token), len(spelling_indices)))
    )


def find_display_words(spellings: ValueCounts) -> tuple[pa.Array, pa.Array]:
    """Return each term, and its most frequent word."""
    parts = pc.split_pattern(spellings.values, LIST_SEPARATOR)
    table = pa.table({"term": pc.list_element(parts, 0), "word": pc.list_element(parts, 1), "count": spellings.counts})
    ordered = table.sort_by([("count", "descending"), ("word", "ascending")])
    first = ordered.group_by("term", use_threads=False).aggregate([("word", "first")])
    return first["term"].combine_chunks(), first["word_first"].combine_chunks()


def _count_pairs(rows: Array, cols: Array, shape: tuple[int, int]) -> csr_matrix:
    from scipy.sparse import csr_matrix  # Its import is slow, and only item text needs it.

    return csr_matrix((np.ones(len(rows), np.float32), (rows, cols)), shape)
