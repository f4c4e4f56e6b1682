"""What the two Spark engines share: the conversions between blocks, Arrow and DataFrames, on public calls alone."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, StructType, TimestampType

from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.kernels.block import Block

T = TypeVar("T")

MAX_THREADS = 4  # that submit jobs
FAN_IN = 8  # the number of terms that one process sums
BYTES_PER_CHUNK = 2**25
MAX_BYTES_PER_ROW = 2**23  # of a serialized batch, far below Spark's maximum message size


class FrameEngine(Engine):
    """An engine that runs on the executors of the session `spark`."""

    name = "spark"
    spark: SparkSession

    @abstractmethod
    def from_frame(self, frame: DataFrame, convert: Callable[[pa.Table], T]) -> Blocks[T]:
        """Return `convert(chunk)` for each Arrow chunk of `frame`. The results are computed once."""

    def to_frame(
        self, blocks: Blocks[Block], convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> DataFrame:
        """Return a DataFrame with `schema` from `convert(block)` for each of `blocks`, of any engine."""
        if blocks.engine.name == self.name:
            return self._convert_on_executors(blocks, convert, schema)
        return self.create_frame(pa.Table.from_batches(map(convert, blocks.collect_values()), schema))

    def create_frame(self, table: pa.Table) -> DataFrame:
        """Convert `table` to a DataFrame through Arrow, on every Spark version and regardless of session settings."""
        rows = [(chunk.serialize().to_pybytes(),) for batch in table.to_batches() for chunk in _split_batch(batch)]
        return deserialize_batches(self._create_binary_frame(rows), table.schema)

    @abstractmethod
    def collect_frame(self, frame: DataFrame) -> pa.Table:
        """Return the rows of the small `frame` on the driver."""

    @abstractmethod
    def create_reader(self) -> DataFrameReader:
        """Return a reader that does not expand globs."""

    @abstractmethod
    def estimate_frame_bytes(self, frame: DataFrame) -> float:
        """Return the size of the files of `frame`, or a very large number if it is unknown."""

    @abstractmethod
    def get_time_zone(self) -> str:
        """Return the time zone of the session."""

    @abstractmethod
    def _convert_on_executors(
        self, blocks: Blocks[Block], convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> DataFrame:
        """Implement `to_frame` for blocks of this engine."""

    @abstractmethod
    def _create_binary_frame(self, rows: list[tuple[bytes]]) -> DataFrame:
        """Return `rows` as a DataFrame of one column."""


def deserialize_batches(frame: DataFrame, schema: pa.Schema) -> DataFrame:
    """Expand `frame`, whose only column contains serialized Arrow batches with `schema`, into their rows."""

    def deserialize_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from (pa.ipc.read_record_batch(value.as_buffer(), schema) for value in batch.column(0))

    return frame.mapInArrow(deserialize_partition, to_spark_schema(schema))


def create_literal_reader(spark: SparkSession) -> DataFrameReader:
    """Return a reader of `spark` that does not expand globs."""
    return spark.read.option("__globPaths__", "false")


def iter_indices(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
    """Yield the numbers in the `batches` of `spark.range`."""
    return (index for batch in batches for index in batch.column(0).to_pylist())


def to_spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def to_arrow_schema(frame: DataFrame) -> pa.Schema:
    return pa.schema([(field.name, _get_arrow_type(field.dataType)) for field in frame.schema])


def group_into_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Concatenate `batches` into tables of about `BYTES_PER_CHUNK` bytes."""
    pending_batches: list[pa.RecordBatch] = []
    pending_bytes = 0
    for batch in batches:
        pending_batches.append(batch)
        pending_bytes += batch.get_total_buffer_size()
        if pending_bytes >= BYTES_PER_CHUNK:
            yield pa.Table.from_batches(pending_batches)
            pending_batches = []
            pending_bytes = 0
    if pending_batches:
        yield pa.Table.from_batches(pending_batches)


def _get_arrow_type(spark_type: DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if isinstance(spark_type, TimestampType) else to_arrow_type(spark_type)


def _split_batch(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Halve `batch` recursively, until each chunk has at most `MAX_BYTES_PER_ROW` bytes or a single row."""
    if batch.nbytes <= MAX_BYTES_PER_ROW or len(batch) == 1:
        return [batch]
    midpoint = len(batch) // 2
    return [*_split_batch(batch[:midpoint]), *_split_batch(batch[midpoint:])]
