"""Blocks under Spark Connect: a function from a block's index to its value, which tasks evaluate."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from zipfile import BadZipFile

import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine import parquet, slices
from recsys_spark.engine.blocks import Blocks, add_results, assemble_block, route_rows
from recsys_spark.engine.connect.jobs import JobRunner
from recsys_spark.engine.frame_engine import FAN_IN
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.sparse_accumulator import pack_arrays, unpack_arrays
from recsys_spark.errors import StorageError
from recsys_spark.files import IncompleteWriteError, Path
from recsys_spark.kernels.block import Array, Block

if TYPE_CHECKING:
    from recsys_spark.engine.connect.engine import ConnectEngine

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


@dataclass(eq=False)
class Plan(Generic[T]):
    """The part of `ConnectBlocks` that is sent to tasks. Caching replaces `compute`, also for derived plans."""

    compute: Callable[[int], T]
    block_count: int
    is_stored: bool = False  # whether `compute` only reads a file, so that the client can call it


class ConnectBlocks(Blocks[T], Cacheable):
    """Maps are fused and lazy. A cache, a shuffle and a sum each run a job, whose results are files."""

    engine: ConnectEngine

    def __init__(self, engine: ConnectEngine, plan: Plan[T], layout: Layout) -> None:
        self.engine = engine
        self.layout = layout
        self._plan = plan

    @property
    def plan(self) -> Plan[T]:
        return self._plan

    def map(self, function: Callable[..., U], *others: Blocks[Any]) -> ConnectBlocks[U]:
        assert all(other.layout == self.layout for other in others), "blocks must have the same layout"
        plans = [get_plan(blocks) for blocks in (self, *others)]
        plan = Plan(lambda index: function(*(plan.compute(index) for plan in plans)), self.plan.block_count)
        return ConnectBlocks(self.engine, plan, self.layout)

    def cross_join(self, right: Blocks[Block], function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        stream = get_plan(right.cache())
        return self.map(lambda *blocks: function(map(stream.compute, range(stream.block_count)), *blocks), *others)

    def shuffle_rows(
        self, split: Callable[[T], Iterable[Block]], layout: Layout, combine: Callable[[Array, list[Block]], U]
    ) -> ConnectBlocks[U]:
        source = self.plan

        def group_fragments(source_index: int) -> list[list[Block]]:
            fragments_by_target: list[list[Block]] = [[] for _ in range(len(layout))]
            for target_index, fragment in route_rows(split(source.compute(source_index)), layout):
                fragments_by_target[target_index].append(fragment)
            return fragments_by_target

        stored = self.engine.jobs.run_tasks(group_fragments, source.block_count)
        self.engine.jobs.record_bytes("shuffled", stored.size)

        def combine_fragments(target_index: int) -> U:
            groups = (stored.read_value(source_index, target_index) for source_index in range(len(stored.files)))
            return combine(layout.get_rows(target_index), [fragment for group in groups for fragment in group])

        return ConnectBlocks(self.engine, Plan(combine_fragments, len(layout)), layout)

    def cache(self) -> ConnectBlocks[T]:
        def store_blocks() -> None:
            self.plan.compute = self._store_values().compute
            self.plan.is_stored = True

        self.cached_values.get_or_compute("cache", store_blocks)
        return self

    def collect_values(self) -> list[T]:
        stored = self._store_values()
        return list(map(stored.compute, range(stored.block_count)))

    def reduce(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        terms = self.map(lambda *blocks: pack_arrays(function(*blocks)), *others)._store_values()
        return _sum_terms(self.engine.jobs, terms.compute, terms.block_count)

    def run_step(self, function: Callable[..., tuple[U, V]], *others: Blocks[Any]) -> tuple[Blocks[U], V]:
        results = self.map(function, *others).plan

        def compute_step(index: int) -> tuple[U, Any]:
            state, term = results.compute(index)
            return state, pack_arrays(term)

        stored = self.engine.jobs.run_tasks(compute_step, results.block_count)
        states = ConnectBlocks(self.engine, Plan(stored.read_value, results.block_count, is_stored=True), self.layout)
        return states, _sum_terms(self.engine.jobs, lambda index: stored.read_value(index, 1), results.block_count)

    def detach_from_cache(self: ConnectBlocks[Block]) -> Blocks[Block]:
        return ConnectBlocks(self.engine, self._store_values(), self.layout)

    def write(self: ConnectBlocks[Block], directory: Path) -> None:
        self._write_parts(directory, slices.to_parquet)

    def write_table(
        self: ConnectBlocks[Block], directory: Path, convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> None:
        self._write_parts(directory, lambda block: parquet.encode_table(pa.Table.from_batches([convert(block)])))
        parquet.mark_complete(directory)

    def _write_parts(self, directory: Path, encode: Callable[[T], bytes]) -> None:
        """Have each task write one file. Raise IncompleteWriteError unless the client finds all of them."""
        plan = self.plan
        target = directory.absolute
        write_id = uuid.uuid4()

        def write_part(index: int) -> list[None]:
            (target / parquet.format_part_name(index, write_id)).write_atomically(encode(plan.compute(index)))
            return []

        self.engine.jobs.run_tasks(write_part, plan.block_count)
        file_count = sum(file.name.startswith("part-") for file in target.list_children())
        if file_count != plan.block_count:
            raise IncompleteWriteError(f"executors wrote {plan.block_count} files, and the client finds {file_count}")

    def _store_values(self) -> Plan[T]:
        plan = self.plan
        if plan.is_stored:
            return plan
        stored = self.engine.jobs.run_tasks(lambda index: [plan.compute(index)], plan.block_count)
        return Plan(stored.read_value, plan.block_count, is_stored=True)


class SavedBlocks(ConnectBlocks[Block]):
    """The blocks in the `files` of a saved model. They are assembled on first use, except for a subset of rows."""

    def __init__(self, engine: ConnectEngine, files: Sequence[Path], layout: Layout) -> None:
        self.engine = engine
        self.layout = layout
        self.files = [file.absolute for file in files]

    @property
    @cached
    def plan(self) -> Plan[Block]:
        return self._read_files().shuffle_rows(lambda block: [block], self.layout, assemble_block).plan

    @property
    def slices(self) -> Blocks[Block]:
        return self._read_files()

    def _read_files(self) -> ConnectBlocks[Block]:
        files = self.files
        return ConnectBlocks(
            self.engine, Plan(lambda index: _read_block(files[index]), len(files)), Layout.create_rowless(1)
        )


def get_plan(blocks: Blocks[T]) -> Plan[T]:
    assert isinstance(blocks, ConnectBlocks), "blocks must belong to the same engine"
    return blocks.plan


def _read_block(file: Path) -> Block:
    try:
        return Block.stack_rows(list(slices.from_parquet(file.read())))
    except (OSError, BadZipFile, pa.ArrowInvalid):
        raise StorageError(
            f"{file} is damaged, was replaced after its model was loaded, or is not accessible to the executors. "
            "Copy the whole directory to shared storage, and load the model again."
        ) from None


def _sum_terms(jobs: JobRunner, read_term: Callable[[int], Any], term_count: int) -> Any:
    """Sum the results of `pack_arrays` in order. Tasks sum groups of them, until the client reads `FAN_IN` or fewer."""

    def sum_group(group_index: int) -> list[Any]:
        return [reduce(add_results, map(read_term, range(term_count)[group_index * FAN_IN :][:FAN_IN]), None)]

    if term_count <= FAN_IN:
        return unpack_arrays(sum_group(0)[0])
    group_count = -(-term_count // FAN_IN)
    return _sum_terms(jobs, jobs.run_tasks(sum_group, group_count).read_value, group_count)
