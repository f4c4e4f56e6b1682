"""Numeric and categorical attributes of users or items, such as price, brand or age. They are held on the driver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.ids import MISSING_MARKERS, Index
from recsys_spark.errors import DataError, format_flag
from recsys_spark.kernels.block import Array

MAX_CATEGORY_LEVELS = 10_000  # per categorical column; the most frequent values are kept
QUANTILE_COUNT = 64  # the intervals that summarize the distribution of a numeric column


@dataclass(frozen=True)
class AttributeTable:
    """An attribute table as it was read. Numeric columns are floats, and categorical columns are strings."""

    name: str
    ids: pa.Array
    columns: dict[str, pa.Array]


@dataclass(frozen=True, eq=False)
class Attributes:
    """The encoded attributes of every id of an index."""

    numbers: dict[str, list[float]]  # the quantiles of each numeric column
    categories: dict[str, list[str]]  # the levels of each categorical column, most frequent first
    values: Array  # ids × columns, numeric columns first: the number or the level index, or NaN if missing

    @classmethod
    def from_table(cls, table: AttributeTable, index: Index) -> Attributes | None:
        """Encode `table` for the ids of `index`. Skip all-null columns, and return None if no column remains."""
        quantiles = {}
        levels = {}
        for name, column in table.columns.items():
            non_null = column.drop_null()
            if not len(non_null):
                continue
            if pa.types.is_floating(column.type):
                probabilities = np.linspace(0, 1, QUANTILE_COUNT + 1)
                quantiles[name] = np.quantile(np.asarray(non_null), probabilities, method="lower").tolist()
            else:
                value_counts = pa.Table.from_struct_array(pc.value_counts(non_null))
                value_counts = value_counts.sort_by([("counts", "descending"), ("values", "ascending")])
                levels[name] = value_counts["values"][:MAX_CATEGORY_LEVELS].to_pylist()
        empty = cls(quantiles, levels, np.empty((0, len(quantiles) + len(levels)), np.float32))
        return empty.with_table(table, index) if empty.names else None

    @property
    def names(self) -> list[str]:
        """The column names, in the order of `values`."""
        return [*self.numbers, *self.categories]

    def with_table(self, table: AttributeTable, index: Index) -> Attributes:
        """Return the attributes of `index`, which starts with the known ids. Values in `table` replace stored ones."""
        stored_rows = self.get_rows(np.arange(len(index)))
        return replace(self, values=self.override_rows(stored_rows, table, index))

    def get_rows(self, indices: Array) -> Array:
        """Return the rows of `values` at `indices`. An index that is out of range gives a row of NaN."""
        is_known = (indices >= 0) & (indices < len(self.values))
        rows = np.full((len(indices), len(self.names)), np.nan, np.float32)
        rows[is_known] = self.values[indices[is_known]]
        return rows

    def override_rows(self, rows: Array, table: AttributeTable, index: Index) -> Array:
        """Return `rows`, one for each id of `index`, with the non-null values of `table` in place of their own.

        If `table` has several values for one id, the lowest is used.
        """
        row_indices = index.find_indices(table.ids)
        is_known = row_indices >= 0
        overrides = np.full_like(rows, np.nan)
        for column_index, name in enumerate(self.names):
            column = table.columns.get(name)
            if column is None:
                continue
            if name in self.categories:
                column = pc.index_in(column, fold_texts(pa.array(self.categories[name])))
            values = column.cast(pa.float64()).to_numpy(zero_copy_only=False).astype(np.float32)
            np.fmin.at(overrides[:, column_index], row_indices[is_known], values[is_known])
        return np.where(np.isnan(overrides), rows, overrides)

    def to_quantile_ranks(self, rows: Array) -> Array:
        """Return `rows` with each number replaced by the share of lower values, so that all columns have one scale."""
        ranked_rows = rows.copy()
        for column_index, quantiles in enumerate(self.numbers.values()):
            column = rows[:, column_index]
            ranks = np.searchsorted(np.array(quantiles, np.float32), column) / QUANTILE_COUNT
            ranked_rows[:, column_index] = np.where(np.isnan(column), np.nan, ranks)
        return ranked_rows


def fold_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` trimmed, with one spelling for all letter cases and Unicode forms."""
    encoded = texts.dictionary_encode()
    folded = [normalize("NFKC", normalize("NFKC", text).casefold()).strip() for text in encoded.dictionary.to_pylist()]
    return pa.array(folded, pa.string()).take(encoded.indices)


def normalize_categories(texts: pa.Array) -> pa.Array:
    """Return `texts` folded, and without a trailing period or ".0". Missing markers become null."""
    names = pc.replace_substring_regex(fold_texts(texts), r"^(\d+)\.0$|\.$", r"\1")
    return pc.if_else(pc.is_in(names, pa.array(["", *MISSING_MARKERS])), None, names)


def require_user_attributes(stored: Attributes | None) -> Attributes:
    if stored is None:
        raise DataError(
            f"This model has learned no attributes of users. Train it with {format_flag('user_attributes')}."
        )
    return stored
