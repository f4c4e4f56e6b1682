"""Reading the columns of an item table that filters can name: all but vectors and prose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.attributes import AttributeTable
from recsys_spark.dataset.catalog_columns import CatalogColumns
from recsys_spark.dataset.items import ItemTable
from recsys_spark.dataset.labels import VALUE_SEPARATOR, Labels
from recsys_spark.ingest.attributes import ColumnKinds, infer_column_kind, read_attributes
from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.columns import find_column, find_role_columns
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.names import matches_name
from recsys_spark.ingest.table import Table
from recsys_spark.settings import Settings

MAX_MEAN_LENGTH = 100  # characters; a column of longer texts is prose


def add_catalog_columns(
    item_table: ItemTable, planned: PlannedTable, settings: Settings, stored: CatalogColumns
) -> ItemTable:
    """Return `item_table` with the columns of `planned`. Those that are `stored` keep their names and kinds."""
    table = planned.table
    columns = [name for name in table.columns if name != planned.plan.columns["item"]]
    kinds: ColumnKinds = {}
    for name, column in zip(stored.names, stored.columns, strict=True):
        if source := find_column(table, name, columns):
            kinds[name] = "category" if isinstance(column, Labels) else "number"
            columns.remove(source)
    kinds |= {name: kind for name in columns if (kind := _infer_filter_kind(table, name))}
    if not kinds:
        return item_table
    separators = {name: options["separator"] for name, options in item_table.text.plan.items()}
    values = _unify_separators(read_attributes(planned, kinds, settings), separators | settings.list_columns)
    prices = (name for name, kind in kinds.items() if kind == "number" and matches_name(name, names.PRICE))
    taxonomy = _find_taxonomy(planned, list(kinds), settings)
    return replace(item_table, columns=values, taxonomy=taxonomy, price_column=next(prices, None))


def _infer_filter_kind(table: Table, column: str) -> str | None:
    if kind := infer_column_kind(table, column):
        return None if kind == "vector" else kind
    data_type = table.get_type(column)
    if is_list_type(data_type):
        return None if pa.types.is_nested(data_type.value_type) else "category"
    if pa.types.is_nested(data_type) or pa.types.is_binary(data_type):
        return None
    parts = [part for text in table.get_sample_texts(column) for part in text.split(VALUE_SEPARATOR)]
    return "category" if sum(map(len, parts)) <= MAX_MEAN_LENGTH * len(parts) else None


def _unify_separators(table: AttributeTable, separators: Mapping[str, str]) -> AttributeTable:
    """Return `table` with `VALUE_SEPARATOR` in place of the `separators` of its list columns."""
    lists = {
        name: pc.replace_substring(values, separators[name], VALUE_SEPARATOR)
        for name, values in table.columns.items()
        if separators.get(name) and pa.types.is_string(values.type)
    }
    return replace(table, columns=table.columns | lists)


def _find_taxonomy(planned: PlannedTable, columns: Sequence[str], settings: Settings) -> list[str]:
    """Return the column that `category_column` names, or else all `columns` with a name such as category or aisle."""
    table = planned.table
    main_columns = find_role_columns(table, "category", settings, planned.plan.columns.values())
    others = [] if settings.category_column else [name for name in columns if matches_name(name, names.TAXONOMY)]
    return [name for name in dict.fromkeys([*main_columns, *others]) if name in columns]
