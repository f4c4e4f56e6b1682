"""The rows of an interaction table grouped by user, for splits and statistics that look at a user's whole log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.chunks import Chunk
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Array, Block


@dataclass(frozen=True, eq=False)
class UserRows:
    """The valid rows of `source` as users × items blocks, whose entry values are its other columns, by role.

    Guests follow the users, with one block row for each item. No index depends on the order of the rows of `source`.
    """

    source: Rows
    users: Index
    items: Index
    blocks: Blocks[Block]

    @classmethod
    def from_rows(cls, rows: Rows, memory_budget: int) -> UserRows:
        """Group `rows` on the engine that holds them, into blocks of up to `memory_budget` bytes."""
        users = Index.from_ids(rows.ids["user"])
        items = Index.from_ids(rows.ids["item"])
        guest_share = rows.guest_row_count / rows.stats.valid_row_count
        guest_counts = (rows.count_rows_by_id("item", items) * guest_share).astype(np.int64)
        entry_counts = np.append(rows.count_rows_by_id("user", users), guest_counts)
        engine = rows.chunks.engine
        layout = Layout.from_entry_counts(entry_counts, memory_budget, engine.core_count, row_bytes=16)
        blocks = rows.pack_blocks(engine, users, items, layout, Block.drop_empty_rows, includes_guests=True)
        return cls(rows, users, items, blocks.cache())

    def select_rows(self, is_selected: Callable[[Block], Array]) -> Rows:
        """Return a table of the entries that `is_selected` marks."""
        users = self.users
        to_chunk = self.make_chunk_converter()

        def convert_block(block: Block) -> Chunk:
            block = block.filter_entries(is_selected(block))
            user_indices = block.repeat_per_entry(block.rows)
            return to_chunk(block, users.ids.take(pa.array(user_indices, mask=user_indices >= len(users))))

        return self.to_rows(self.blocks.map(convert_block))

    def make_chunk_converter(self) -> Callable[[Block, pa.Array], Chunk]:
        """Return a function from some entries, and the user id of each, to a chunk of a table like `source`."""
        items = self.items
        event_types = pa.array(self.source.stats.event_types, pa.string())

        def to_chunk(block: Block, user_ids: pa.Array) -> Chunk:
            columns = {"user": user_ids, "item": items.take_ids(block.cols)}
            for role, values in block.entry_values.items():
                columns[role] = event_types.take(values) if role == "event" else values
            return Chunk.from_arrow(pa.table(columns))

        return to_chunk

    def to_rows(self, chunks: Blocks[Chunk]) -> Rows:
        """Return a table like `source` with the rows of `chunks`."""
        stats = chunks.cache().reduce(lambda chunk: chunk.stats)
        return replace(self.source, chunks=chunks, stats=stats, untyped=frozenset())
