"""A user's table before parsing: its schema, a sample, and a way to map a function over its Arrow batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine.blocks import Blocks
from recsys_spark.ingest.nesting import explode_column, flatten_structs, iter_flat_fields
from recsys_spark.ingest.specs import InputSpec

T = TypeVar("T")

OVERFLOW = "(beyond the last column)"  # a column of a CSV file, with the first surplus field of each row
SAMPLE_ROWS = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Cacheable, ABC):
    """Columns have the user's names. Except in feature tables, the fields of structs are columns with dotted names."""

    name: str  # for messages
    spec: InputSpec
    source_schema: pa.Schema
    read_sample: Callable[[], pa.Table]  # returns the first rows; it is cached, and only called if they are needed
    untyped_columns: frozenset[str] = frozenset()  # text for lack of types: all of a CSV file, and partitions
    time_zone: str = "UTC"  # of timestamps without a zone
    exploded_column: str | None = None  # a list column whose elements are rows
    filter_description: str = ""  # for messages, such as " that satisfy `where`"

    @abstractmethod
    def _map_source_batches(self, columns: list[str], function: Callable[[pa.Table], T]) -> Blocks[T]:
        """Return `function(batch)` for each batch of the `columns` of `source_schema`."""

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context that raises `DataError` if computing the result of `map_batches` fails on the input."""
        return nullcontext()

    def restrict_period(self, column: str, start: float, end: float) -> Table:
        """Return a table that may skip rows whose timestamp `column` is outside `start` to `end`, in Unix time."""
        return self

    def check_cardinality(self, columns: Sequence[str]) -> None:
        """Raise `DataError` if a cheap estimate shows that one of the id `columns` has too many distinct values."""

    def rebalance(self) -> Table:
        """Return a table whose batches use all cores, for a function that is expensive for each row."""
        return self

    @property
    @cached
    def _fields(self) -> dict[str, tuple[str, pa.DataType]]:
        """The source column and the type of each column."""
        fields: dict[str, tuple[str, pa.DataType]] = {}
        for source in self.source_schema:
            data_type = source.type.value_type if source.name == self.exploded_column else source.type
            flat_fields = [source] if self.spec.has_features else iter_flat_fields(source.name, data_type)
            fields |= {field.name: (source.name, field.type) for field in flat_fields}
        return fields

    @property
    def columns(self) -> list[str]:
        return [name for name in self._fields if name != OVERFLOW]

    @property
    def is_csv(self) -> bool:
        return OVERFLOW in self._fields

    def get_type(self, column: str) -> pa.DataType:
        return self._fields[column][1]

    def get_short_name(self, column: str) -> str:
        """Return the name of `column` without those of the structs that contain it."""
        return column if self._fields[column][0] == column else column.rpartition(".")[2]

    def is_struct_field(self, column: str) -> bool:
        """Return whether `column` is nested in a struct, other than an element of `exploded_column`."""
        return self._fields[column][0] not in (column, self.exploded_column)

    @property
    @cached
    def sample(self) -> pa.Table:
        return _flatten_batch(self.read_sample(), self.exploded_column, not self.spec.has_features)

    @cached
    def get_sample_texts(self, column: str) -> list[str]:
        """Return the non-blank values of the primitive `column` in the sample, as trimmed text."""
        texts = pc.utf8_trim_whitespace(self.sample[column].cast(pa.string())).drop_null()
        return list(filter(None, texts.to_pylist()))

    def map_batches(self, columns: Sequence[str], function: Callable[[pa.Table], T]) -> Blocks[T]:
        """Return `function(batch)` for each batch, which has at least `columns`. It may run on executors."""
        source_columns = list(dict.fromkeys(self._fields[name][0] for name in columns))
        exploded_column = self.exploded_column if self.exploded_column in source_columns else None
        flattens_structs = not self.spec.has_features
        return self._map_source_batches(
            source_columns, lambda batch: function(_flatten_batch(batch, exploded_column, flattens_structs))
        )

    def collect_batches(self, columns: Sequence[str], function: Callable[[pa.Table], T]) -> list[T]:
        """Return the results of `map_batches` on the driver."""
        with self.translate_errors():
            return self.map_batches(columns, function).collect_values()

    def collect_distinct(self, column: str) -> pa.Array:
        """Return the distinct non-null values of the whole `column`."""
        parts = self.collect_batches([column], lambda batch: pc.unique(batch[column]).drop_null())
        return pc.unique(pa.chunked_array(parts, parts[0].type if parts else self.get_type(column)))


def _flatten_batch(batch: pa.Table, exploded_column: str | None, flattens_structs: bool) -> pa.Table:
    batch = explode_column(batch, exploded_column) if exploded_column else batch
    return flatten_structs(batch) if flattens_structs else batch
