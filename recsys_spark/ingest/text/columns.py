"""Which columns of an item table are text, which are lists, and in what language."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.corpus import TextColumnOptions
from recsys_spark.dataset.ids import MISSING_MARKERS
from recsys_spark.errors import DataError
from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.parsing.fields import hash_keys, to_text
from recsys_spark.ingest.schema.columns import find_column, find_named_column
from recsys_spark.ingest.schema.formats import has_timestamps
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.names import ROLE_PATTERNS, matches_name
from recsys_spark.ingest.table import Table
from recsys_spark.ingest.text.analysis import LIST_SEPARATOR
from recsys_spark.ingest.text.languages import detect_language
from recsys_spark.settings import Settings

SAMPLE_ROWS = 500
MIN_SEPARATOR_SHARES = {"|": 0.05, ";": 0.3, ",": 0.3}  # of the values of a list column, which have the separator
MAX_LIST_VALUE_WORDS = 4  # for nearly all parts of a list
NON_TEXT_NAMES = (*ROLE_PATTERNS["user"][:2], *ROLE_PATTERNS["timestamp"], "url|link|image|imageurl|imdburl")


def choose_text_options(
    planned: PlannedTable, settings: Settings, non_text_columns: Sequence[str]
) -> TextColumnOptions:
    """Return the options of each text column: those of `text_columns`, or else all that have words."""
    table = planned.table
    if settings.text_columns is not None:
        columns = [find_named_column(table, name, "text_columns") for name in settings.text_columns]
    else:
        other_columns = {planned.plan.columns["item"], *non_text_columns}
        columns = [
            name
            for name in table.columns
            if _is_text_type(table.get_type(name))
            and name not in other_columns
            and not matches_name(name, *NON_TEXT_NAMES)
        ]
    explicit_languages = (
        settings.language if isinstance(settings.language, dict) else dict.fromkeys(columns, settings.language)
    )
    languages = {find_named_column(table, name, "language"): language for name, language in explicit_languages.items()}
    separators = {find_named_column(table, name, "list_columns"): mark for name, mark in settings.list_columns.items()}
    options = {}
    for name, texts in zip(columns, _sample_texts(planned, columns), strict=True):
        if settings.text_columns is None and texts and (all(map(_is_non_word, texts)) or has_timestamps(table, name)):
            continue
        language = languages.get(name, "auto")
        if is_list_type(table.get_type(name)):
            separator = LIST_SEPARATOR
        else:
            separator = separators.get(name, _detect_separator(texts, "|" if language == "none" else "|;,"))
        options[name] = {
            "separator": separator,
            "weight": settings.list_weight if separator and language != "none" else 1.0,
            "language": "none" if separator else detect_language(texts) if language == "auto" else language,
        }
    return options


def adapt_text_options(options: TextColumnOptions, table: Table) -> TextColumnOptions:
    """Return a model's `options` for another item table. Raise `DataError` if it lacks one of their columns."""
    adapted = {}
    for name, entry in options.items():
        column = find_column(table, name, table.columns)
        if column is None:
            raise DataError(
                f"{table.name} has no column '{name}', which the model was trained with. Add it, even if empty.",
                table.name,
            )
        text_separator = "|" if entry["separator"] == LIST_SEPARATOR else entry["separator"]
        adapted[column] = entry | {
            "separator": LIST_SEPARATOR if is_list_type(table.get_type(column)) else text_separator
        }
    return adapted


def _is_text_type(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or (is_list_type(data_type) and not pa.types.is_nested(data_type.value_type))


def _sample_texts(planned: PlannedTable, columns: list[str]) -> list[list[str]]:
    """Return the non-empty values of each of `columns`, in a sample that does not depend on the order of the rows."""
    if not columns:
        return []
    item_column = planned.plan.columns["item"]

    def take_lowest_hashes(rows: pa.Table) -> pa.Table:
        return rows.sort_by([(name, "ascending") for name in rows.column_names]).take(
            np.arange(min(len(rows), SAMPLE_ROWS))
        )

    def sample_batch(batch: pa.Table) -> pa.Table:
        texts = {
            str(index): to_text(batch[name].combine_chunks(), LIST_SEPARATOR) for index, name in enumerate(columns)
        }
        return take_lowest_hashes(pa.table({"hash": hash_keys(batch[item_column].combine_chunks())} | texts))

    sample = take_lowest_hashes(pa.concat_tables(planned.table.collect_batches([item_column, *columns], sample_batch)))
    return [[text.strip() for text in texts.to_pylist() if text and text.strip()] for texts in sample.columns[1:]]


def _is_non_word(text: str) -> bool:
    """Return whether `text` is a number, a missing marker or a URL, which a CSV file has beside its text."""
    is_number = re.fullmatch(r"[-+.,\d]+[eE][-+]?\d+", text) or not any(character.isalpha() for character in text)
    return bool(is_number) or text.lower() in MISSING_MARKERS or text.startswith(("http://", "https://"))


def _detect_separator(texts: list[str], candidates: str) -> str:
    for separator in candidates:
        word_counts = [len(part.split()) for text in texts for part in text.split(separator)]
        separated_count = sum(separator in (text.replace(" | ", "") if separator == "|" else text) for text in texts)
        long_part_count = sum(count > MAX_LIST_VALUE_WORDS for count in word_counts)
        if separated_count > MIN_SEPARATOR_SHARES[separator] * len(texts) and long_part_count <= 0.05 * len(
            word_counts
        ):
            return separator
    return ""
