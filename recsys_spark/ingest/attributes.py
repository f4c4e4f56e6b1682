"""The columns of an item table or a user table: whether each is a number, a category or a vector, and its values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

import pyarrow as pa

from recsys_spark import run_log
from recsys_spark.dataset.attributes import Attributes, AttributeTable, normalize_categories
from recsys_spark.dataset.ids import MISSING_MARKERS, parse_text_ids, reject_rounded_ids
from recsys_spark.errors import DataError
from recsys_spark.ingest.parsing.fields import to_plain_array, to_text
from recsys_spark.ingest.parsing.numbers import parse_numbers
from recsys_spark.ingest.parsing.vectors import VECTOR_TEXT, is_vector_type
from recsys_spark.ingest.schema.columns import find_column
from recsys_spark.ingest.schema.formats import has_timestamps, infer_decimal_mark, is_number_type
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.names import normalize_name, split_words
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

ColumnKinds = dict[str, str]  # "number", "category" or "vector", by column

KIND_SAMPLE_SIZE = 1000
MIN_NUMBER_SHARE = 0.9
MAX_DISTINCT_SHARE = 0.7  # of the values of a category
MAX_CATEGORY_LENGTH = 40  # characters, unless the name of the column says that it is a category
NUMBER = re.compile(r"[$€£]? ?[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([,.\s'’]\d{3})+)?([.,]\d+)?([eE][-+]?\d+)? ?[$€£]?")
CODE_NAME = r"(.+-)?(id|key|no|nr|code|zip|zipcode|postcode)|(brand|category|store|seller)id"  # not a quantity


def infer_column_kind(table: Table, column: str) -> str | None:
    """Return the kind of `column`, or None if it is text or cannot be read."""
    data_type = table.get_type(column)
    if is_vector_type(data_type):
        return "vector"
    if not (is_number_type(data_type) or data_type in (pa.string(), pa.bool_())):
        return None
    texts = table.get_sample_texts(column)[:KIND_SAMPLE_SIZE]
    values = [normalize("NFKC", text) for text in texts if text.lower() not in MISSING_MARKERS]
    if values and all(re.fullmatch(VECTOR_TEXT, value) for value in values):
        return "vector"
    number_count = sum(bool(NUMBER.fullmatch(value)) for value in values)
    is_numeric = is_number_type(data_type) or number_count > MIN_NUMBER_SHARE * len(values)
    if is_numeric and not re.fullmatch(CODE_NAME, split_words(column)):
        return "number"
    has_repeats = len(set(values)) <= max(
        MAX_DISTINCT_SHARE * len(values), 0 if "item" in table.spec.required_roles else 10
    )
    is_short = "categor" in column.lower() or all(len(value) <= MAX_CATEGORY_LENGTH for value in values)
    return "category" if values and has_repeats and is_short and not has_timestamps(table, column) else None


def read_attributes(planned: PlannedTable, kinds: ColumnKinds, settings: InputSettings) -> AttributeTable:
    """Return the numbers and categories among `kinds`, whose names may be spelled differently in the table."""
    table = planned.table
    plan = planned.plan
    [side] = plan.columns
    sources = {
        name: source
        for name, kind in kinds.items()
        if kind != "vector" and (source := find_column(table, name, table.columns))
    }
    decimal_marks = {
        name: settings.decimal or infer_decimal_mark(table, source) or "."
        for name, source in sources.items()
        if kinds[name] == "number"
    }

    def parse_attributes(batch: pa.Table) -> pa.Table:
        values, source = plan.parse_batch(batch)
        columns = [to_plain_array(values[side])]
        for name, source_name in sources.items():
            column = source[source_name].combine_chunks()
            is_number = name in decimal_marks
            columns.append(
                parse_numbers(column, decimal_marks[name]) if is_number else normalize_categories(to_text(column))
            )
        return pa.table(columns, list(map(str, range(len(columns))))).filter(values["problem"].is_null())

    parts = table.collect_batches([*plan.source_columns, *sources.values()], parse_attributes)
    if not sum(map(len, parts)):
        raise DataError(f"{table.name} has no row with a {side}. Give a table with at least one.", table.name)
    ids, *columns = (column.combine_chunks() for column in pa.concat_tables(parts).columns)
    reject_rounded_ids(ids, table.name)
    ids = parse_text_ids(ids) if side in plan.untyped_roles else ids
    return AttributeTable(table.name, ids, dict(zip(sources, columns, strict=True)))


def read_user_attributes(
    planned: PlannedTable, settings: InputSettings, stored: Attributes | None = None
) -> AttributeTable:
    """Return all numbers and categories of a user table, or only those that a model has `stored`."""
    table = planned.table
    columns = [name for name in table.columns if name != planned.plan.columns["user"]]
    if stored:
        kinds = get_stored_kinds(stored)
    else:
        kinds = {name: kind for name in columns if (kind := infer_column_kind(table, name)) and kind != "vector"}
    log_column_kinds(table, columns, kinds)
    attributes = read_attributes(planned, kinds, settings)
    if not attributes.columns:
        expected = f"one of {', '.join(stored.names)}" if stored else "a column of numbers, or of values that recur"
        raise DataError(f"{table.name} has no attribute that can be used. Give {expected}.", table.name)
    return attributes


def get_stored_kinds(attributes: Attributes | None) -> ColumnKinds:
    if attributes is None:
        return {}
    return dict.fromkeys(attributes.numbers, "number") | dict.fromkeys(attributes.categories, "category")


def log_column_kinds(table: Table, columns: Sequence[str], kinds: Mapping[str, str]) -> None:
    kinds_by_name = {normalize_name(name): kind for name, kind in kinds.items()}
    descriptions = {name: kinds_by_name.get(normalize_name(name), "not read") for name in columns}
    run_log.record_fact("columns", table.spec.purpose, descriptions)
    if descriptions:
        run_log.log.info("%s: %s", table.name, ", ".join(f"{name} ({kind})" for name, kind in descriptions.items()))
