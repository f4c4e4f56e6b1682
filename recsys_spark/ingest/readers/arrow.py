"""The reader that needs no Spark: in-memory tables, and files that pyarrow reads in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from threading import Lock
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.concurrency import check_cancelled
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryBlocks, MemoryEngine
from recsys_spark.ingest.readers.csv_file import CsvFile, find_escaped_lines
from recsys_spark.ingest.readers.file_set import CSV, PARQUET, FileSet, translate_file_errors
from recsys_spark.ingest.readers.frames import normalize_schema, normalize_types
from recsys_spark.ingest.readers.input_file import InputFile
from recsys_spark.ingest.readers.json_file import read_json
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import OVERFLOW, SAMPLE_ROWS, Table

T = TypeVar("T")

MAX_BATCH_ROWS = 2**20
MAX_BATCH_BYTES = 2**25

BatchReader = Callable[[list[str]], Iterator[pa.Table]]  # from column names to batches with those columns


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrowTable(Table):
    """A table whose batches are read as they are needed, by the threads of `engine`."""

    engine: MemoryEngine
    read_batches: BatchReader

    @classmethod
    def from_arrow(
        cls, table: pa.Table, name: str, spec: InputSpec, engine: MemoryEngine, untyped_columns: Iterable[str] = ()
    ) -> ArrowTable:
        return cls(
            name=name,
            spec=spec,
            source_schema=table.schema,
            read_sample=partial(table.slice, 0, SAMPLE_ROWS),
            untyped_columns=frozenset(untyped_columns),
            engine=engine,
            read_batches=partial(_slice_table, table),
        )

    @classmethod
    def from_files(cls, file_set: FileSet, engine: MemoryEngine, csv_files: list[CsvFile] | None = None) -> ArrowTable:
        """Open `file_set`. `csv_files` are its files if they have been inspected already."""
        partition_columns = file_set.partition_columns
        with translate_file_errors(file_set.name):
            if file_set.format.name == CSV:
                parts = list(map(_open_csv_file, csv_files or file_set.inspect_csv_files(find_escaped_lines)))
            else:
                parts = [_open_typed_file(file_set, file) for file in file_set.files]
            schema = _merge_schemas([part.schema for part in parts], partition_columns)

        def read_batches(columns: list[str]) -> Iterator[pa.Table]:
            selected_schema = pa.schema(map(schema.field, columns))
            with translate_file_errors(file_set.name):
                for part in parts:
                    for batch in part.read_batches([name for name in columns if name in part.schema.names]):
                        yield conform_batch(batch, selected_schema, part.partition_values)

        def read_sample() -> pa.Table:
            samples = []
            with translate_file_errors(file_set.name):
                for part in parts:
                    samples.append(conform_batch(part.read_sample(), schema, part.partition_values))
                    if sum(map(len, samples)) >= SAMPLE_ROWS:
                        break
            return pa.concat_tables(samples)[:SAMPLE_ROWS]

        return cls(
            name=file_set.name,
            spec=file_set.spec,
            source_schema=schema,
            read_sample=cache(read_sample),
            untyped_columns=frozenset(schema.names if file_set.format.name == CSV else partition_columns),
            engine=engine,
            read_batches=lambda columns: _group_batches(read_batches(columns)),
        )

    def to_arrow(self) -> pa.Table:
        """Return all rows, with `source_schema`."""
        return pa.concat_tables([self.source_schema.empty_table(), *self.read_batches(self.source_schema.names)])

    def _map_source_batches(self, columns: list[str], function: Callable[[pa.Table], T]) -> Blocks[T]:
        batches = enumerate(self.read_batches(columns))
        lock = Lock()
        results: dict[int, T] = {}

        def read_next_batch() -> tuple[int, pa.Table] | None:
            check_cancelled()
            with lock:
                return next(batches, None)

        def process_batches() -> None:
            for index, batch in iter(read_next_batch, None):
                results[index] = function(batch)

        self.engine.run_in_parallel(*[process_batches] * self.engine.core_count)
        if not results:
            results[0] = function(self.source_schema.empty_table().select(columns))
        return MemoryBlocks(
            self.engine, [results[index] for index in sorted(results)], Layout.create_rowless(len(results))
        )


class FilePart(NamedTuple):
    schema: pa.Schema
    partition_values: Mapping[str, str | None]
    read_sample: Callable[[], pa.Table]
    read_batches: BatchReader


def _open_csv_file(csv_file: CsvFile) -> FilePart:
    schema = pa.schema([(name, pa.string()) for name in (*csv_file.format.names, OVERFLOW)])
    return FilePart(schema, csv_file.file.partition_values, csv_file.read_sample, csv_file.read_batches)


def _open_typed_file(file_set: FileSet, file: InputFile) -> FilePart:
    if file_set.format.name != PARQUET:
        table = normalize_types(read_json(file, file_set.format.encoding, file_set.format.is_array))
        return FilePart(table.schema, file.partition_values, lambda: table[:SAMPLE_ROWS], partial(_slice_table, table))

    def read_batches(columns: list[str], max_row_count: int = MAX_BATCH_ROWS) -> Iterator[pa.Table]:
        with pq.ParquetFile(file.open_stream(), coerce_int96_timestamp_unit="us") as parquet_file:
            metadata = parquet_file.metadata
            byte_count = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
            row_count = _count_batch_rows(metadata.num_rows, byte_count)
            for batch in parquet_file.iter_batches(min(row_count, max_row_count), columns=columns or schema.names[:1]):
                yield pa.Table.from_batches([batch])

    def read_sample() -> pa.Table:
        return next(read_batches(schema.names, SAMPLE_ROWS), schema.empty_table())

    schema = normalize_schema(pq.read_schema(file.open_stream()))
    return FilePart(schema, file.partition_values, read_sample, read_batches)


def _merge_schemas(schemas: list[pa.Schema], partition_columns: list[str]) -> pa.Schema:
    """Return all columns of `schemas`. One that is a partition for some files is text in all."""
    stored_schemas = [
        pa.schema([field for field in schema if field.name not in partition_columns]) for schema in schemas
    ]
    merged = pa.unify_schemas(stored_schemas, promote_options="permissive")
    return pa.schema([*merged, *((name, pa.string()) for name in partition_columns)])


def conform_batch(batch: pa.Table, schema: pa.Schema, partition_values: Mapping[str, str | None]) -> pa.Table:
    """Return `batch` with exactly `schema`. A column that it lacks has its partition value, or null."""
    batch = normalize_types(batch)
    columns = [
        batch[field.name].cast(field.type)
        if field.name in batch.column_names
        else pa.repeat(pa.scalar(partition_values.get(field.name), field.type), len(batch))
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def _count_batch_rows(row_count: int, byte_count: int) -> int:
    return min(max(MAX_BATCH_BYTES * row_count // max(byte_count, 1), 1), MAX_BATCH_ROWS)


def _slice_table(table: pa.Table, columns: list[str]) -> Iterator[pa.Table]:
    table = table.select(columns)
    row_count = _count_batch_rows(len(table), table.get_total_buffer_size())
    return (table.slice(start, row_count) for start in range(0, len(table), row_count))


def _group_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate the batches of small files, since each batch has a fixed cost."""
    pending: list[pa.Table] = []
    byte_count = 0
    for batch in filter(len, batches):
        pending.append(batch)
        byte_count += batch.nbytes
        if byte_count >= MAX_BATCH_BYTES // 8:
            yield pa.concat_tables(pending)
            pending = []
            byte_count = 0
    if pending:
        yield pa.concat_tables(pending)
