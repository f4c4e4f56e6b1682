"""The numeric and categorical columns of the item table, for filters, category limits and related items."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.attributes import AttributeTable
from recsys_spark.dataset.ids import Index, format_ids, to_id_array
from recsys_spark.dataset.labels import Labels
from recsys_spark.errors import SettingError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.filters import require_range, require_selected_codes
from recsys_spark.settings import NumberRange

Condition = NumberRange | Sequence[object]  # the range of a number, or the allowed values


@dataclass(frozen=True, eq=False)
class CatalogColumns(Cacheable):
    """Columns by item index, on the driver. A numeric column is an array, with NaN for a missing value."""

    names: list[str] = field(default_factory=list)
    columns: list[Labels | Array] = field(default_factory=list)  # for each of `names`
    taxonomy: list[str] = field(default_factory=list)  # the names of the columns that say what kind an item is
    price_column: str | None = None

    def with_table(self, table: AttributeTable, items: Index) -> CatalogColumns:
        """Return the columns of `items`, which start with the known items. Values in `table` replace stored ones."""
        item_indices = items.find_indices(table.ids)
        columns = dict(zip(self.names, self.columns, strict=True))
        for name, values in table.columns.items():
            has_value = np.asarray(values.is_valid()) & (item_indices >= 0)
            update_column = _update_numbers if pa.types.is_floating(values.type) else _update_labels
            columns[name] = update_column(
                columns.get(name), item_indices[has_value], values.filter(has_value), len(items)
            )
        return replace(self, names=list(columns), columns=list(columns.values()))

    def get_column(self, name: str, setting: str) -> Labels | Array:
        """Return the column `name`, in any letter case. Raise SettingError, naming `setting`, if there is none."""
        if name in self.names:
            return self.columns[self.names.index(name)]
        for stored_name, column in zip(self.names, self.columns, strict=True):
            if stored_name.casefold() == name.strip().casefold():
                return column
        remedy = (
            f"Its columns are: {', '.join(self.names)}."
            if self.names
            else f"The model stores no catalog columns. Train it with {format_flag('items')}."
        )
        raise SettingError(f"{setting} names {name!r:.100}, which is not a column of the catalog. {remedy}", setting)

    def get_labels(self, name: str, setting: str) -> Labels:
        """Return the column `name` as categories. In a numeric column, each distinct number is one."""
        column = self.get_column(name, setting)
        return column if isinstance(column, Labels) else self._convert_to_labels(name.strip().casefold(), setting)

    def apply_filters(self, filters: Mapping[str, Condition], item_count: int) -> Array:
        """Return whether each of `item_count` items satisfies all `filters`. A missing value satisfies none."""
        is_match = np.ones(item_count, bool)
        for name, condition in filters.items():
            column = self.get_column(name, "filters")
            if isinstance(column, Labels):
                _require_labels(is_match, name, column, condition)
            else:
                _require_numbers(is_match, name, column, condition)
            is_match[len(column.codes if isinstance(column, Labels) else column) :] = False
        return is_match

    def get_values(self, item_index: int) -> dict[str, str | float]:
        """Return the values that the item at `item_index` has, by column name."""
        values = {}
        for name, column in zip(self.names, self.columns, strict=True):
            if isinstance(column, Labels):
                values[name] = column.get_label(item_index)
            elif item_index < len(column) and not np.isnan(column[item_index]):
                values[name] = float(column[item_index])
        return {name: value for name, value in values.items() if value is not None}

    @cached
    def _convert_to_labels(self, name: str, setting: str) -> Labels:
        encoded = pa.array(self.get_column(name, setting), from_pandas=True).dictionary_encode()
        return Labels(Index(encoded.dictionary), np.array(encoded.indices.fill_null(-1)))


def _update_labels(stored: Labels | Array | None, item_indices: Array, texts: pa.Array, item_count: int) -> Labels:
    """Return `stored` with `texts` for `item_indices`. An item with several rows has the values of all."""
    values = Index.from_ids(texts)
    entries = Block.from_entries(np.arange(item_count), item_indices, values.find_indices(texts))
    labels = stored if isinstance(stored, Labels) else Labels.create_empty()
    return labels.with_values(entries.group_duplicates()[0].drop_empty_rows(), values, item_count)


def _update_numbers(stored: Labels | Array | None, item_indices: Array, values: pa.Array, item_count: int) -> Array:
    """Return `stored` with `values` for `item_indices`. An item with several rows has the lowest value."""
    numbers = np.full(item_count, np.nan)
    if isinstance(stored, np.ndarray):
        numbers[: len(stored)] = stored
    numbers[item_indices] = np.nan
    np.fmin.at(numbers, item_indices, np.asarray(values))
    # A column of float32 keeps its type, so that the bound 19.99 is rounded as its values were.
    narrowed = numbers.astype(np.float32)
    return narrowed if np.array_equal(narrowed, numbers, equal_nan=True) else numbers


def _require_labels(is_match: Array, name: str, labels: Labels, condition: Condition) -> None:
    if isinstance(condition, NumberRange):
        raise SettingError(f"filters gives a range for '{name}', which is not numeric. List its values.", "filters")
    texts = [value if isinstance(value, str) else format_ids(to_id_array([value]))[0].as_py() for value in condition]
    require_selected_codes(is_match, labels.codes, np.append(False, labels.find_labels(texts)))


def _require_numbers(is_match: Array, name: str, numbers: Array, condition: Condition) -> None:
    def round_like_column(values: Sequence[object]) -> Array:
        with np.errstate(over="ignore"):
            return np.array(values, np.float64).astype(numbers.dtype)

    if isinstance(condition, NumberRange):
        return require_range(is_match, numbers, round_like_column(condition.bounds))
    try:
        is_match[: len(numbers)] &= np.isin(numbers, round_like_column(condition))
    except (ValueError, OverflowError):
        raise SettingError(
            f"filters gives a value that is no number for '{name}', which is numeric. Give numbers, or min and max.",
            "filters",
        ) from None
