"""The engine interface: a matrix partitioned by row into blocks, and the operations on it.

An engine implements the abstract methods. All other operations are built from those.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from recsys_spark.engine.layout import Layout
from recsys_spark.files import Path
from recsys_spark.kernels.block import Array, Block

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")


class Engine(ABC):
    """An execution backend that stores blocks and runs functions on them."""

    name: str
    core_count: int  # fixed when the engine is created, because a cluster can be resized

    @abstractmethod
    def generate_blocks(self, create_block: Callable[[int], T], layout: Layout) -> Blocks[T]:
        """Return `create_block(block_index)` for each block of `layout`."""

    @abstractmethod
    def read_blocks(self, files: Sequence[Path], layout: Layout) -> Blocks[Block]:
        """Read the `files` that `Blocks.write` created, and partition their rows by `layout`."""

    @abstractmethod
    def run_in_parallel(self, *functions: Callable[[], T]) -> list[T]:
        """Call independent `functions` concurrently, and return their results in order."""

    def map_in_parallel(self, function: Callable[[T], U], values: Iterable[T]) -> list[U]:
        """Call `function` on each of `values` concurrently, and return the results in order."""
        return self.run_in_parallel(*[partial(function, value) for value in values])

    def scatter_block(self, block: Block, layout: Layout | None = None) -> Blocks[Block]:
        """Partition a driver-side `block` by `layout`. Without a layout, return it as a single block."""
        target_layout = layout or Layout((0, len(block)), 1)

        def slice_block(block_index: int) -> Block:
            start, stop = target_layout.boundaries[block_index : block_index + 2]
            return block.slice_row_range(start, stop).reindex_rows(target_layout.get_rows(block_index))

        return self.generate_blocks(slice_block, target_layout)

    def import_blocks(self, blocks: Blocks[T]) -> Blocks[T]:
        """Return `blocks` in this engine. Blocks of the other engine are copied through the driver."""
        if blocks.engine.name == self.name:
            return blocks
        values = blocks.collect_values()
        layout = blocks.layout if blocks.layout.row_count else Layout.create_rowless(len(values))
        return self.generate_blocks(values.__getitem__, layout)


class Blocks(ABC, Generic[T]):
    """A distributed collection with one value for each block of `layout`.

    A function passed to these methods may be serialized to executors, together with its closure.
    """

    engine: Engine
    layout: Layout

    @abstractmethod
    def map(self, function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        """Return `function(block, *other_blocks)` for each block. `others` must have the same layout."""

    @abstractmethod
    def cross_join(self, right: Blocks[Block], function: Callable[..., U], *others: Blocks[Any]) -> Blocks[U]:
        """Return `function(right_blocks, block, *other_blocks)` for each block.

        `right_blocks` is an iterator over all of `right`. `others` must have the same layout as these blocks.
        """

    @abstractmethod
    def shuffle_rows(
        self, split: Callable[[T], Iterable[Block]], layout: Layout, combine: Callable[[Array, list[Block]], U]
    ) -> Blocks[U]:
        """Repartition the rows that `split` returns for each block by `layout`.

        Each target block is `combine(rows, fragments)`, where `rows` are its row indices and `fragments` are the
        blocks that it received, in the order of their source blocks.
        """

    @abstractmethod
    def reduce(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        """Sum `function(block, *other_blocks)` in block order. Each result is a number, an array or a tuple."""

    @abstractmethod
    def collect_values(self) -> list[T]:
        """Return the value of every block on the driver."""

    @abstractmethod
    def write(self: Blocks[Block], directory: Path) -> None:
        """Write the blocks to `directory` as Parquet files of slices."""

    @abstractmethod
    def write_table(
        self: Blocks[Block], directory: Path, convert: Callable[[Block], pa.RecordBatch], schema: pa.Schema
    ) -> None:
        """Write `convert(block)` for each block to `directory`, as a Parquet table with `schema`."""

    def reduce_unordered(self, function: Callable[..., U], *others: Blocks[Any]) -> U:
        """Sum like `reduce`, in any order.

        Use it for large arrays: network traffic grows with the executor count, not with the block count.
        """
        return self.reduce(function, *others)

    def cache(self) -> Blocks[T]:
        """Compute the blocks now, and cache them while they or any uncached descendants are referenced."""
        return self

    def run_step(self, function: Callable[..., tuple[U, V]], *others: Blocks[Any]) -> tuple[Blocks[U], V]:
        """Run one iteration of a loop, in which `function(block, *other_blocks)` returns `(new_block, term)`.

        Return the new blocks, cached and with truncated lineage, and the sum of the terms.
        """
        results = self.map(function, *others)
        return results.map(lambda result: result[0]), results.reduce(lambda result: result[1])

    def checkpoint(self) -> Blocks[T]:
        """Return these blocks, cached and with truncated lineage as by `run_step`."""
        return self.run_step(lambda block: (block, 0))[0]

    def detach_from_cache(self: Blocks[Block]) -> Blocks[Block]:
        """Return equal blocks that depend on no cached blocks once computed, for a result that outlives its call."""
        return self

    @property
    def slices(self: Blocks[Block]) -> Blocks[Block]:
        """The same rows in arbitrary partitions, for operations that do not depend on the layout."""
        return self

    def collect(self: Blocks[Block]) -> Block:
        """Return all rows as one block on the driver. Use it only for few rows, or for few values per row."""
        return Block.stack_rows(self.collect_values())

    def collect_rows(self: Blocks[Block], rows: Array) -> Block:
        """Return the rows with the indices `rows` as one block on the driver."""
        return self.slices.map(lambda block: block.filter_rows(rows)).collect()

    def keep_rows(self: Blocks[Block], rows: Array) -> Blocks[Block]:
        """Return blocks with the same layout, in which every row that is not in `rows` is empty."""
        return self.slices.shuffle_rows(lambda block: [block.filter_rows(rows)], self.layout, assemble_block)

    def transpose_to(self: Blocks[Block], layout: Layout) -> Blocks[Block]:
        """Return the transposed matrix, partitioned by `layout`."""
        return self.shuffle_rows(
            lambda block: [block.transpose_entries(layout.row_count).drop_empty_rows()], layout, Block.merge_entries
        )

    def gather_rows(self: Blocks[Block], source_rows: Array, layout: Layout) -> Blocks[Block]:
        """Return blocks with `layout` whose row r is row `source_rows[r]` of these, or empty where that is -1."""
        sort_order = np.argsort(source_rows).astype(np.int32)
        sorted_source_rows = source_rows[sort_order]

        def select_rows(block: Block) -> list[Block]:
            start, stop = np.searchsorted(sorted_source_rows, block.rows[[0, -1]] + [0, 1]) if len(block) else (0, 0)
            target_rows = np.sort(sort_order[start:stop])
            positions = block.find_rows(source_rows[target_rows])
            is_present = positions >= 0
            return [replace(block.take_rows(positions[is_present]), rows=target_rows[is_present])]

        return self.slices.shuffle_rows(select_rows, layout, assemble_block)


def assemble_block(rows: Array, fragments: list[Block]) -> Block:
    """Combine `fragments`, which contain complete rows, into one block with the row indices `rows`."""
    return Block.stack_rows(fragments).reindex_rows(rows)


def route_rows(blocks: Iterable[Block], layout: Layout) -> Iterator[tuple[int, Block]]:
    """Split `blocks` at the boundaries of `layout`, and yield `(target block index, fragment)` pairs."""
    for source_index, block in enumerate(blocks):
        for target_index in range(len(layout)):
            fragment = block.slice_row_range(layout.boundaries[target_index], layout.boundaries[target_index + 1])
            if len(fragment) or source_index == 0:  # An empty fragment still carries the names of the values.
                yield target_index, fragment


def add_results(left: Any, right: Any) -> Any:
    """Add two numbers, arrays or tuples of them. None is the identity element."""
    if left is None:
        return right
    if right is None:
        return left
    return tuple(map(add_results, left, right)) if isinstance(left, tuple) else left + right
