"""The in-memory engine: a list of blocks in one process, computed eagerly in threads."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from recsys_spark.engine import parquet, slices
from recsys_spark.engine.blocks import Blocks, Engine, add_results, assemble_block, route_rows
from recsys_spark.engine.concurrency import check_cancelled, run_in_threads
from recsys_spark.engine.layout import Layout
from recsys_spark.files import Path
from recsys_spark.kernels.block import Array, Block

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class MemoryEngine(Engine):
    """An engine that runs in `core_count` threads of the current process."""

    core_count: int = 1
    name = "memory"

    def generate_blocks(self, create_block: Callable[[int], T], layout: Layout) -> Blocks[T]:
        return MemoryBlocks(self, self.map_in_parallel(create_block, range(len(layout))), layout)

    def read_blocks(self, files: Sequence[Path], layout: Layout) -> Blocks[Block]:
        fragments = [fragment for file in files for fragment in slices.from_parquet(file.read())]
        unassembled = MemoryBlocks(self, fragments, Layout.create_rowless(len(fragments)))
        return unassembled.shuffle_rows(lambda fragment: [fragment], layout, assemble_block)

    def run_in_parallel(self, *functions: Callable[[], T]) -> list[T]:
        check_cancelled()
        return run_in_threads(functions, self.core_count)


@dataclass(eq=False)
class MemoryBlocks(Blocks[T]):
    """Blocks that are stored in a list."""

    engine: MemoryEngine
    blocks: list[T]
    layout: Layout

    def map(self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        columns = [self.blocks]
        for other in others:
            assert other.layout is self.layout or other.layout == self.layout, "blocks must have the same layout"
            columns.append(other.collect_values())
        if self.engine.core_count == 1:  # A single request makes dozens of these calls.
            check_cancelled()
            return MemoryBlocks(self.engine, list(map(function, *columns)), self.layout)
        calls = (partial(function, *arguments) for arguments in zip(*columns, strict=True))
        return MemoryBlocks(self.engine, self.engine.run_in_parallel(*calls), self.layout)

    def cross_join(self, right: Blocks[Block], function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        return self.map(lambda *blocks: function(iter(right.collect_values()), *blocks), *others)

    def shuffle_rows(
        self, split: Callable[[T], Iterable[Block]], layout: Layout, combine: Callable[[Array, list[Block]], U]
    ) -> Blocks[U]:
        fragments_by_target: list[list[Block]] = [[] for _ in range(len(layout))]
        source_blocks = chain.from_iterable(self.map(split).collect_values())
        for target_index, fragment in route_rows(source_blocks, layout):
            fragments_by_target[target_index].append(fragment)
        return self.engine.generate_blocks(
            lambda block_index: combine(layout.get_rows(block_index), fragments_by_target[block_index]), layout
        )

    def gather_rows(self: MemoryBlocks[Block], source_rows: Array, layout: Layout) -> Blocks[Block]:
        """Do as `Blocks.gather_rows` does. A single row is returned as a view."""
        if len(source_rows) == len(self.blocks) == 1 and (index := self.blocks[0].find_rows(source_rows)[0]) >= 0:
            row = self.blocks[0].slice_rows(index, index + 1)
            return MemoryBlocks(self.engine, [replace(row, rows=layout.get_rows(0))], layout)
        return super().gather_rows(source_rows, layout)

    def reduce(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        return reduce(add_results, self.map(function, *others).collect_values(), None)

    def collect_values(self) -> list[T]:
        return self.blocks

    def write(self: Blocks[Block], directory: Path) -> None:
        write_id = uuid.uuid4()
        for block_index, block in enumerate(self.collect_values()):
            (directory / parquet.format_part_name(block_index, write_id)).write(slices.to_parquet(block))

    def write_table(
        self: Blocks[Block], directory: Path, convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> None:
        parquet.write_table(directory, (pa.Table.from_batches([convert(block)]) for block in self.collect_values()))
