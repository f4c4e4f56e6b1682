"""The range partitioning of a matrix's rows into blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recsys_spark.kernels.block import Array, to_indptr
from recsys_spark.settings import DEFAULT_ROW_BYTES, Side

BYTES_PER_ENTRY = 48  # an entry with its values, its transposed copy and the scratch space for sorting it
MIN_BYTES_PER_CORE = 4 * 2**20  # below this, task startup costs more than an additional core saves


@dataclass(frozen=True)
class Layout:
    """The row range of each block. It is fixed when the rows are packed, even if the cluster is resized later."""

    boundaries: tuple[int, ...]  # block b has the rows in range(boundaries[b], boundaries[b + 1])
    min_block_count: int  # the minimum number of blocks for each to fit in the memory budget
    side: Side | None = None  # whether the rows are users or items

    @classmethod
    def from_entry_counts(
        cls,
        entry_counts: Array,
        memory_budget: int,
        core_count: int,
        row_bytes: int = DEFAULT_ROW_BYTES,
        side: Side | None = None,
    ) -> Layout:
        """Partition rows into blocks of about equal size in bytes.

        `entry_counts` has the number of entries in each row, and `row_bytes` is the fixed size of a row. There are
        enough blocks for each to fit in `memory_budget` bytes, and to use up to `core_count` cores.
        """
        cumulative_bytes = to_indptr(entry_counts * BYTES_PER_ENTRY + row_bytes)
        total_bytes = int(cumulative_bytes[-1])
        min_block_count = max(-(-total_bytes // memory_budget), 1)
        used_core_count = min(core_count, total_bytes // MIN_BYTES_PER_CORE + 1)
        block_count = -(-min_block_count // used_core_count) * used_core_count
        byte_offsets = np.arange(1, block_count) * (cumulative_bytes[-1] / block_count)
        split_rows = np.unique(np.searchsorted(cumulative_bytes, byte_offsets))
        row_count = len(entry_counts)
        boundaries = (0, *split_rows[split_rows < row_count].tolist(), row_count)
        return cls(boundaries, min(min_block_count, len(boundaries) - 1), side)

    @classmethod
    def create_rowless(cls, block_count: int) -> Layout:
        """Return a layout of `block_count` blocks without row ranges, such as the chunks of a table."""
        return cls((0,) * (block_count + 1), 1)

    def __len__(self) -> int:
        return len(self.boundaries) - 1

    @property
    def row_count(self) -> int:
        return self.boundaries[-1]

    def get_rows(self, block_index: int) -> Array:
        """Return the row indices of the block at `block_index`."""
        return np.arange(self.boundaries[block_index], self.boundaries[block_index + 1], dtype=np.int32)
