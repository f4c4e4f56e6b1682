"""Validated rows as arrays, and the table statistics that are summed over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.timeline import Timeline
from recsys_spark.errors import InputError
from recsys_spark.kernels.block import Array

ID_ROLES = ("user", "item", "neighbor", "category", "title", "term")  # the roles whose values get an index
MAX_ID_LENGTH = 1000
# The descriptions are also keys in the manifest.
ROW_ERRORS = {
    "user": "no user id",
    "item": "no item id",
    "rating": "a rating that is not a finite number",
    "timestamp": "a time that cannot be read",
    "event": "no type of event",
    "neighbor": "no neighbor id",
    "fields": "more fields than the table has columns (check the quotes, and decimal commas)",
    "length": f"an id of over {MAX_ID_LENGTH:,} characters",
    "letters": "an id in another encoding than the start of the file (set encoding)",
    "scale": "a rating outside the scale",
    **{role: f"a {role} that is not a finite number" for role in ("boost", "rank", "score")},
    "itemless": "events without an item",
    "total": "totals",
}
SKIPPED_ROWS = ("itemless", "total")  # They are counted like errors, but are a normal part of an export.
MAX_DISTINCT_VALUES = 30_000_000
MAX_EXACT_RATING_LEVELS = 10_000
DROPPED_MANTISSA_BITS = 13  # of the 23 in a float32, which leaves about three significant digits


@dataclass(frozen=True)
class ValueCounts:
    """Distinct values, and how often each occurs."""

    values: pa.Array
    counts: Array

    @classmethod
    def from_values(cls, values: pa.Array, counts: Array) -> ValueCounts:
        """Sum the `counts` of equal `values`. Raise `InputError` above `MAX_DISTINCT_VALUES` distinct values."""
        encoded = values.dictionary_encode()
        if len(encoded.dictionary) > MAX_DISTINCT_VALUES:
            # Not a subclass: the driver recognizes an error from a Spark task by this class name.
            raise InputError(format_cardinality_error())
        totals = np.bincount(np.asarray(encoded.indices), counts, len(encoded.dictionary))
        return cls(encoded.dictionary, totals.astype(np.int64))

    def __add__(self, other: ValueCounts) -> ValueCounts:
        return ValueCounts.from_values(
            pa.concat_arrays([self.values, other.values]), np.concatenate([self.counts, other.counts])
        )


@dataclass(frozen=True)
class TableStats:
    """The statistics from one pass over a table. Those of its chunks add up with `+`."""

    row_count: int
    error_counts: Array  # the row count for each of ROW_ERRORS
    value_counts: dict[str, ValueCounts]  # of users, items and ratings
    timeline: Timeline
    vector_shapes: frozenset[tuple[int, ...]] = frozenset()  # of item vectors: the dimension of each vector column

    @classmethod
    def create_empty(cls) -> TableStats:
        return cls(0, np.zeros(len(ROW_ERRORS), np.int64), {}, Timeline.from_timestamps(np.empty(0)))

    @property
    def valid_row_count(self) -> int:
        return int(self.row_count - self.error_counts.sum())

    @property
    def vector_dimension(self) -> int:
        """The summed dimension of the vector columns, or 0 if there are none."""
        return sum(min(self.vector_shapes, default=()))

    @property
    def event_types(self) -> list[str]:
        """The distinct values of the event column, in alphabetical order."""
        return sorted(self.value_counts["event"].values.to_pylist()) if "event" in self.value_counts else []

    def __add__(self, other: TableStats) -> TableStats:
        if not self.row_count or not other.row_count:
            return self if self.row_count else other
        value_counts = {role: counts + other.value_counts[role] for role, counts in self.value_counts.items()}
        return TableStats(
            self.row_count + other.row_count,
            self.error_counts + other.error_counts,
            value_counts,
            self.timeline + other.timeline,
            self.vector_shapes | other.vector_shapes,
        )


@dataclass(frozen=True)
class Chunk:
    """A batch of valid rows. Ids are indices into the chunk's own `stats.value_counts`, or -1 for a guest."""

    stats: TableStats
    columns: dict[str, Array]

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Chunk:
        """Encode `table`, whose columns are named by role. Rows with an error code in `problem` are only counted."""
        valid_rows = table
        error_counts = np.zeros(len(ROW_ERRORS), np.int64)
        if "problem" in table.column_names:
            error_counts = np.bincount(np.asarray(table["problem"].drop_null()), minlength=len(ROW_ERRORS))
            if error_counts.any():
                valid_rows = table.filter(pc.is_null(table["problem"]))
            valid_rows = valid_rows.drop_columns("problem")
        columns = {}
        value_counts = {}
        for role, values in zip(valid_rows.column_names, valid_rows.columns, strict=True):
            if role in (*ID_ROLES, "event"):
                columns[role], value_counts[role] = _encode_values(values.combine_chunks())
            else:
                columns[role] = np.array(values, np.float64 if role == "timestamp" else np.float32)
        if "rating" in columns:
            value_counts["rating"] = _count_rating_levels(columns["rating"][~np.isnan(columns["rating"])])
        timeline = Timeline.from_timestamps(columns.get("timestamp", np.empty(0)))
        return cls(TableStats(len(table), error_counts, value_counts, timeline), columns)


def format_cardinality_error() -> str:
    """Return the message for exceeding `MAX_DISTINCT_VALUES`, to follow the name of the table."""
    return f"has over {MAX_DISTINCT_VALUES:,} distinct users, items or terms, which is the limit. Use a subset of it."


def _encode_values(values: pa.Array) -> tuple[Array, ValueCounts]:
    """Return the index of each of `values` among the distinct ones, or -1 for null, and the distinct values."""
    encoded = values.dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1))
    counts = np.bincount(codes + 1, minlength=len(encoded.dictionary) + 1)[1:]
    if not counts.all():  # `values` had a dictionary already, and rows were filtered.
        return _encode_values(encoded.dictionary_decode())
    return codes, ValueCounts(encoded.dictionary, counts)


def _count_rating_levels(ratings: Array) -> ValueCounts:
    """Count the distinct `ratings`. Truncate continuous values, such as seconds watched, but keep the range exact."""
    levels, counts = np.unique(ratings, return_counts=True)
    if len(levels) <= MAX_EXACT_RATING_LEVELS:
        return ValueCounts(pa.array(levels), counts)
    truncated_bits = levels.view(np.uint32) >> DROPPED_MANTISSA_BITS << DROPPED_MANTISSA_BITS
    truncated = np.clip(truncated_bits.view(np.float32), levels[0], levels[-1])
    truncated[[0, -1]] = levels[[0, -1]]
    return ValueCounts.from_values(pa.array(truncated), counts)
