"""The engine of a classic Spark session: an RDD with one block per partition, computed lazily."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine import parquet, slices
from recsys_spark.engine.blocks import Blocks, assemble_block, route_rows
from recsys_spark.engine.concurrency import run_in_threads
from recsys_spark.engine.frame_engine import MAX_THREADS, FrameEngine, deserialize_batches, to_arrow_schema
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.spark.cache import CACHE_LEVEL, CacheHandle
from recsys_spark.engine.spark.cluster import count_executors, is_local
from recsys_spark.engine.spark.failures import translate_job_errors
from recsys_spark.engine.spark.frames import create_binary_frame, to_arrow_batches, to_arrow_chunks
from recsys_spark.engine.spark.fusion import FusedMap
from recsys_spark.engine.spark.hadoop import HadoopPath, create_reader
from recsys_spark.engine.spark.mapped_files import MappedFiles
from recsys_spark.engine.spark.pairs import split_keyed_rdd, to_keyed_rdd
from recsys_spark.engine.spark.serializer import disable_batching
from recsys_spark.engine.spark.sums import sum_in_order, sum_unordered
from recsys_spark.engine.sparse_accumulator import pack_arrays
from recsys_spark.errors import StorageError
from recsys_spark.files import LocalPath, Path
from recsys_spark.kernels.block import Array, Block

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
MAX_REPLICATION = 39  # Spark's limit for a storage level
STEPS_PER_CHECKPOINT = 10


class SparkEngine(FrameEngine):
    """The engine of a classic session."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.core_count = spark.sparkContext.defaultParallelism

    def generate_blocks(self, create_block: Callable[[int], T], layout: Layout) -> Blocks[T]:
        """Return `create_block(block_index)` for each block of `layout`.

        The closure of `create_block` is sent with the task code, which Spark broadcasts. Partition data would be
        limited to 128 MiB.
        """
        block_indices = self.spark.sparkContext.parallelize(range(len(layout)), len(layout))
        return SparkBlocks(self, block_indices.map(create_block), layout)

    def read_blocks(self, files: Sequence[Path], layout: Layout) -> Blocks[Block]:
        return StoredBlocks(self, files, layout)

    def from_frame(self, frame: DataFrame, convert: Callable[[pa.Table], T]) -> Blocks[T]:
        rdd = disable_batching(to_arrow_chunks(frame).map(convert)).persist(CACHE_LEVEL)
        return SparkBlocks(self, rdd, Layout.create_rowless(1), [CacheHandle(rdd)])

    def collect_frame(self, frame: DataFrame) -> pa.Table:
        batches = frame._collect_as_arrow()  # type: ignore[operator]
        schema = to_arrow_schema(frame)
        return pa.concat_tables([schema.empty_table(), *(pa.table(batch).cast(schema) for batch in batches)])

    def create_reader(self) -> DataFrameReader:
        # Without this setting, Spark rejects the timestamps that pandas writes.
        return create_reader(self.spark, {"spark.sql.legacy.parquet.nanosAsLong": "true"})

    def estimate_frame_bytes(self, frame: DataFrame) -> float:
        return int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))

    def get_time_zone(self) -> str:
        return self.spark.conf.get("spark.sql.session.timeZone") or "UTC"

    def _convert_on_executors(
        self, blocks: Blocks[Block], convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> DataFrame:
        batches = _require_spark_blocks(blocks).to_binary_frame(lambda block: convert(block).serialize().to_pybytes())
        return deserialize_batches(batches, schema)

    def _create_binary_frame(self, rows: list[tuple[bytes]]) -> DataFrame:
        rdd = self.spark.sparkContext.parallelize(rows, max(len(rows), 1))  # one row per task
        return self.spark.createDataFrame(rdd, "batch binary")

    def run_in_parallel(self, *functions: Callable[[], T]) -> list[T]:
        """Call `functions` concurrently in the caller's job group, and return their results in order."""
        java_context = self.spark.sparkContext._jsc.sc()

        def call_with_properties(function: Callable[[], T], properties: object) -> T:
            java_context.setLocalProperties(properties)
            return function()

        calls = [
            partial(call_with_properties, function, java_context.getLocalProperties().clone()) for function in functions
        ]
        return run_in_threads(calls, MAX_THREADS)


class SparkBlocks(Blocks[T], Cacheable):
    """Blocks that are stored in an RDD."""

    engine: SparkEngine

    def __init__(
        self,
        engine: SparkEngine,
        values: RDD[T] | FusedMap[T],
        layout: Layout,
        cache_handles: Iterable[CacheHandle] = (),
        step_count: int = 0,
    ) -> None:
        """Wrap `values`, which have one partition for each block of `layout`.

        `cache_handles` keep their ancestors cached. `step_count` is the number of `run_step` calls that led to them.
        """
        self.engine = engine
        self.layout = layout
        self.step_count = step_count
        self._values = values if isinstance(values, FusedMap) else FusedMap.from_rdd(values)
        self._cache_handles = frozenset(cache_handles)

    @property
    def values(self) -> FusedMap[T]:
        return self._values

    @property
    def rdd(self) -> RDD[T]:
        return self.values.to_rdd()

    @property
    def cache_handles(self) -> frozenset[CacheHandle]:
        return self._cache_handles

    def map(self, function: Callable[..., U], *others: Blocks[Any]) -> SparkBlocks[U]:
        return self._derive_blocks(self._fuse_call(function, others), self.layout, others)

    def cross_join(self, right: Blocks[Block], function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        arguments = self._fuse_call(lambda *blocks: blocks, others)
        compute_arguments = arguments.make_zipped_function()
        executor_count = count_executors(self.engine.spark.sparkContext)
        should_replicate = len(self.layout) > 2 * executor_count
        replica_count = min(executor_count, MAX_REPLICATION) if should_replicate else 1
        right_stream = _require_spark_blocks(right).to_single_partition(replica_count)

        def join_partition(pairs: Iterable[tuple[Any, Block]]) -> list[U]:
            pairs = iter(pairs)
            zipped, first_right_block = next(pairs)
            right_blocks = chain([first_right_block], (block for _, block in pairs))
            return [function(right_blocks, *compute_arguments(zipped))]

        results = arguments.zip_sources().cartesian(right_stream.rdd).mapPartitions(join_partition)
        return self._derive_blocks(results, self.layout, [*others, right_stream])

    def shuffle_rows(
        self, split: Callable[[T], Iterable[Block]], layout: Layout, combine: Callable[[Array, list[Block]], U]
    ) -> SparkBlocks[U]:
        def send_fragments(source_index: int, values: Iterable[T]) -> Iterator[tuple[int, tuple[int, Block]]]:
            for target_index, fragment in route_rows(chain.from_iterable(map(split, values)), layout):
                yield target_index, (source_index, fragment)

        def combine_fragments(target_index: int, records: Iterable[tuple[int, tuple[int, Block]]]) -> list[U]:
            indexed_fragments = sorted((indexed for _, indexed in records), key=lambda indexed: indexed[0])
            return [combine(layout.get_rows(target_index), [fragment for _, fragment in indexed_fragments])]

        shuffled = self.rdd.mapPartitionsWithIndex(send_fragments).partitionBy(len(layout), int)
        return self._derive_blocks(shuffled.mapPartitionsWithIndex(combine_fragments), layout)

    def reduce(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        with translate_job_errors():
            return sum_in_order(self._compute_terms(function, others))

    def reduce_unordered(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        with translate_job_errors():
            return sum_unordered(self._compute_terms(function, others))

    def collect_values(self) -> list[T]:
        with translate_job_errors():
            return self.rdd.collect()

    def write(self: SparkBlocks[Block], directory: Path) -> None:
        if local_directory := self._get_task_directory(directory):
            self._write_parts(local_directory, slices.to_parquet)
        else:
            options = {"parquet.enable.dictionary": "false", "compression": "none"}
            self._write_frame(directory, self.to_binary_frame(slices.encode_block), options)

    def write_table(
        self: SparkBlocks[Block], directory: Path, convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> None:
        if local_directory := self._get_task_directory(directory):
            self._write_parts(local_directory, lambda block: parquet.encode_table(pa.table(convert(block))))
            parquet.mark_complete(local_directory)
        else:
            self._write_frame(directory, self.engine.to_frame(self, convert, schema))

    def _get_task_directory(self, directory: Path) -> LocalPath | None:
        """Return `directory` if Python tasks can write to it without the JVM: a local one, in local mode."""
        local_path = directory.local_path
        return LocalPath(str(local_path)) if local_path and is_local(self.engine.spark) else None

    def _write_parts(self: SparkBlocks[Block], directory: LocalPath, encode: Callable[[Block], bytes]) -> None:
        """Have each task write its block to `directory`, as one file with the content `encode(block)`."""
        write_id = uuid.uuid4()

        def write_part(part_index: int, blocks: Iterable[Block]) -> list[None]:
            (directory / parquet.format_part_name(part_index, write_id)).write(encode(Block.stack_rows(list(blocks))))
            return []

        with translate_job_errors():
            self.rdd.mapPartitionsWithIndex(write_part).collect()

    def _write_frame(self, directory: Path, frame: DataFrame, options: dict[str, str] | None = None) -> None:
        with translate_job_errors():
            HadoopPath(self.engine.spark, directory.uri).write_parquet(frame, options)

    def to_binary_frame(self: SparkBlocks[Block], encode: Callable[[Block], bytes]) -> DataFrame:
        """Return a DataFrame with one binary row for each slice, serialized by `encode`."""
        encoded = self.rdd.flatMap(lambda block: map(encode, block.split_into_chunks(slices.BYTES_PER_SLICE)))
        return create_binary_frame(self.engine.spark, encoded).toDF(slices.COLUMN_NAME)

    def cache(self) -> SparkBlocks[T]:
        self.cached_values.get_or_compute("cache", self._materialize_rdd)
        return self

    def run_step(self, function: Callable[..., tuple[U, V]], *others: Blocks[Any]) -> tuple[Blocks[U], V]:
        """Run one iteration of a loop, as described in `Blocks.run_step`.

        With a checkpoint directory, one step in `STEPS_PER_CHECKPOINT` is written there, and the others can be
        recomputed. Without one, every step is a local checkpoint, which on a cluster has two replicas to survive the
        loss of one executor.
        """

        context = self.engine.spark.sparkContext
        files = MappedFiles.from_context(context)

        def compute_step(*blocks: Any) -> tuple[Any, Any]:
            state, term = function(*blocks)
            return files.store_value(state) if files else state, pack_arrays(term)

        results = self.map(compute_step, *others)
        keyed_results = to_keyed_rdd(results.rdd)
        step_count = results.step_count + 1
        if context.getCheckpointDir():
            cache_handles = [CacheHandle(keyed_results.persist(CACHE_LEVEL)), *results._get_local_checkpoint_handles()]
            if step_count % STEPS_PER_CHECKPOINT == 0:
                keyed_results.checkpoint()
        else:
            level = CACHE_LEVEL if context._jsc.isLocal() else StorageLevel.MEMORY_AND_DISK_2
            keyed_results.persist(level).localCheckpoint()
            cache_handles = [CacheHandle(keyed_results, is_local_checkpoint=True, files=files)]
        states, terms = split_keyed_rdd(keyed_results)
        # `terms` is not marked as cached: a task that fetched them from another executor would fetch the states too.
        states.is_cached = True
        with translate_job_errors():
            return SparkBlocks(self.engine, states, self.layout, cache_handles, step_count), sum_unordered(terms)

    def detach_from_cache(self: SparkBlocks[Block]) -> Blocks[Block]:
        """Shuffle the blocks, because Spark keeps shuffle files for as long as an RDD refers to them."""
        return self.shuffle_rows(lambda block: [block], self.layout, assemble_block)

    @cached
    def to_single_partition(self: SparkBlocks[Block], replica_count: int) -> SparkBlocks[Block]:
        """Return all rows as one partition, in as few blocks as the memory budget allows.

        They are cached in `replica_count` replicas. With one on each executor, they cross the network once per
        executor instead of once per task.
        """
        source = self.cache()
        if len(self.layout) > 2 * self.layout.min_block_count:
            stacked = self.rdd.coalesce(self.layout.min_block_count).mapPartitions(
                lambda blocks: [Block.stack_rows(list(blocks))]
            )
            source = self._derive_blocks(stacked, Layout.create_rowless(1)).cache()
        if replica_count > 1:
            source = source._derive_blocks(source.rdd.coalesce(source.rdd.getNumPartitions()), Layout.create_rowless(1))
            source._materialize_rdd(StorageLevel(True, False, False, False, replica_count))
        return source._derive_blocks(source.rdd.coalesce(1), Layout.create_rowless(1))

    def _materialize_rdd(self, level: StorageLevel = CACHE_LEVEL) -> None:
        if not self.rdd.is_cached:
            files = MappedFiles.from_context(self.rdd.context)
            rdd = disable_batching(self.rdd.map(files.store_value)) if files else self.rdd
            handle = CacheHandle(rdd.persist(level), files=files)
            with translate_job_errors():
                rdd._jrdd.count()  # Count in the JVM, so that the blocks are not sent to Python again.
            self._values = FusedMap.from_rdd(rdd)
            self._cache_handles = frozenset([handle, *self._get_local_checkpoint_handles()])

    def _compute_terms(self, function: Callable[..., Any], others: Sequence[Blocks[Any]]) -> RDD[Any]:
        return self.map(lambda *blocks: pack_arrays(function(*blocks)), *others).rdd

    def _get_local_checkpoint_handles(self) -> list[CacheHandle]:
        return [handle for handle in self.cache_handles if handle.is_local_checkpoint]

    def _derive_blocks(
        self, values: RDD[U] | FusedMap[U], layout: Layout, others: Sequence[Blocks[Any]] = ()
    ) -> SparkBlocks[U]:
        parents = [self, *map(_require_spark_blocks, others)]
        cache_handles = chain.from_iterable(parent.cache_handles for parent in parents)
        return SparkBlocks(self.engine, values, layout, cache_handles, max(parent.step_count for parent in parents))

    def _fuse_call(self, function: Callable[..., U], others: Sequence[Blocks[Any]]) -> FusedMap[U]:
        assert all(other.layout == self.layout for other in others), "blocks must have the same layout"
        return FusedMap.from_call(function, [_require_spark_blocks(blocks).values for blocks in (self, *others)])


class StoredBlocks(SparkBlocks[Block]):
    """Blocks stored in files as slices. They are assembled on first use, except by operations on a subset of rows."""

    def __init__(self, engine: SparkEngine, files: Sequence[Path], layout: Layout) -> None:
        """Refer to `files` as listed at load time. Their names are unique, so another model's are never read."""
        self.engine = engine
        self.files = files
        self.layout = layout
        self.step_count = 0

    @property
    def values(self) -> FusedMap[Block]:
        return self._get_assembled_blocks().values

    @property
    def cache_handles(self) -> frozenset[CacheHandle]:
        return self._get_assembled_blocks().cache_handles

    @property
    def slices(self) -> Blocks[Block]:
        return self if "assembled" in self.cached_values else self._read_slices()

    def _get_assembled_blocks(self) -> SparkBlocks[Block]:
        def assemble_slices() -> SparkBlocks[Block]:
            rdd = (
                self._read_slices()
                .shuffle_rows(lambda fragment: [fragment], self.layout, assemble_block)
                .rdd.persist(CACHE_LEVEL)
            )
            return SparkBlocks(self.engine, rdd, self.layout, [CacheHandle(rdd)])

        return self.cached_values.get_or_compute("assembled", assemble_slices)

    @cached
    def _read_slices(self) -> SparkBlocks[Block]:
        try:
            frame = (
                create_reader(self.engine.spark)
                .schema(f"{slices.COLUMN_NAME} binary")
                .parquet(*(file.uri for file in self.files))
            )
        except AnalysisException as error:
            directory = self.files[0].parent
            raise StorageError(
                f"{directory} was replaced or removed after its model was loaded. Load the model again.", directory
            ) from error
        batches = to_arrow_batches(frame, slices.SLICES_PER_ROW_GROUP)
        fragments = batches.flatMap(lambda batch: map(slices.decode_block, batch.column(0).to_pylist()))
        return SparkBlocks(self.engine, fragments, Layout.create_rowless(1))


def _require_spark_blocks(blocks: Blocks[T]) -> SparkBlocks[T]:
    assert isinstance(blocks, SparkBlocks), "blocks must belong to the same engine"
    return blocks
