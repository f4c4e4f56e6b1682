"""The engine of a Spark Connect session, on public DataFrame calls alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine import slices
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.concurrency import run_in_threads
from recsys_spark.engine.connect.blocks import ConnectBlocks, Plan, SavedBlocks, get_plan
from recsys_spark.engine.connect.jobs import JobRunner, create_index_frame
from recsys_spark.engine.frame_engine import (
    MAX_THREADS,
    FrameEngine,
    create_literal_reader,
    group_into_chunks,
    iter_indices,
    to_arrow_schema,
    to_spark_schema,
)
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryBlocks, MemoryEngine
from recsys_spark.files import Path
from recsys_spark.kernels.block import Block

T = TypeVar("T")

MAX_CLIENT_ROWS = 3_000_000  # A smaller table is processed on the client, and needs no work directory.
MAX_CORE_COUNT = 100_000


class ConnectEngine(FrameEngine, Cacheable):
    def __init__(self, spark: SparkSession, client_engine: MemoryEngine) -> None:
        self.spark = spark
        self.client_engine = client_engine
        self.jobs = JobRunner(spark)

    @property
    @cached
    def core_count(self) -> int:  # type: ignore[override]
        """The default parallelism, which is the partition count of a range."""
        return self.spark.range(MAX_CORE_COUNT).select(F.spark_partition_id()).distinct().count()

    def generate_blocks(self, create_block: Callable[[int], T], layout: Layout) -> Blocks[T]:
        return ConnectBlocks(self, Plan(create_block, len(layout)), layout)

    def read_blocks(self, files: Sequence[Path], layout: Layout) -> Blocks[Block]:
        return SavedBlocks(self, files, layout)

    def run_in_parallel(self, *functions: Callable[[], T]) -> list[T]:
        return run_in_threads(functions, MAX_THREADS)

    def from_frame(self, frame: DataFrame, convert: Callable[[pa.Table], T]) -> Blocks[T]:
        if frame.limit(MAX_CLIENT_ROWS + 1).count() <= MAX_CLIENT_ROWS:
            chunks = group_into_chunks(self.collect_frame(frame).to_batches())
            values = self.client_engine.map_in_parallel(convert, chunks)
            return MemoryBlocks(self.client_engine, values, Layout.create_rowless(len(values)))
        schema = to_arrow_schema(frame)
        stored = self.jobs.map_partitions(
            frame, lambda batches: (convert(chunk.cast(schema)) for chunk in group_into_chunks(batches))
        )
        locations = [
            (index, position) for index, file in enumerate(stored.files) for position in range(len(file.offsets))
        ]
        plan = Plan(lambda index: stored.read_value(*locations[index]), len(locations), is_stored=True)
        return ConnectBlocks(self, plan, Layout.create_rowless(1))

    def collect_frame(self, frame: DataFrame) -> pa.Table:
        schema = to_arrow_schema(frame)

        def serialize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:  # 3.5 has no `toArrow`.
            for batch in batches:
                for part in pa.table(batch).cast(schema).to_batches():
                    yield pa.record_batch([pa.array([part.serialize().to_pybytes()])], ["batch"])

        rows = frame.mapInArrow(serialize_batches, "batch binary").collect()
        return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(row[0]), schema) for row in rows], schema)

    def create_reader(self) -> DataFrameReader:
        return create_literal_reader(self.spark)

    def estimate_frame_bytes(self, frame: DataFrame) -> float:
        return math.inf

    @cached
    def get_time_zone(self) -> str:
        return self.spark.sql("SELECT current_timezone()").collect()[0][0]

    def _convert_on_executors(
        self, blocks: Blocks[Block], convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> DataFrame:
        plan = get_plan(blocks)
        stored = self.jobs.run_tasks(
            lambda index: map(convert, plan.compute(index).split_into_chunks(slices.BYTES_PER_SLICE)), plan.block_count
        )
        stored.retain_files()  # The DataFrames that are derived from the result cannot be tracked.

        def read_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for index in iter_indices(batches):
                yield from (stored.read_value(index, position) for position in range(len(stored.files[index].offsets)))

        return create_index_frame(self.spark, plan.block_count).mapInArrow(read_batches, to_spark_schema(schema))

    def _create_binary_frame(self, rows: list[tuple[bytes]]) -> DataFrame:
        return self.spark.createDataFrame(rows, "batch binary")  # The client uploads a large one in chunks.
