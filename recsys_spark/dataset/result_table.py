"""Converting result blocks to tables with the original user and item ids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.ids import Index
from recsys_spark.engine.blocks import Blocks
from recsys_spark.files import Path
from recsys_spark.kernels.block import Block

TEXT_COLUMNS = ("kind", "reason", "reason_item")  # Their entry values are strings.


@dataclass(frozen=True)
class ResultTable:
    """Blocks and the indexes of their rows and columns. Each entry is one row of the table."""

    blocks: Blocks[Block]
    rows: Index
    cols: Index
    columns: Sequence[str]  # the names of the row id and the column id, then of the value columns in output order
    sources: Sequence[str] = ()  # the name for each code in the entry value `source`
    has_row_ids: bool = True  # whether the table has the first of `columns`
    offset: int = 0  # the number of ranks before each list

    @property
    def schema(self) -> pa.Schema:
        types = {
            self.columns[0]: self.rows.type,
            self.columns[1]: self.cols.type,
            "rank": pa.int32(),
            **dict.fromkeys(("source", *TEXT_COLUMNS), pa.string()),
        }
        names = self.columns if self.has_row_ids else self.columns[1:]
        return pa.schema([(name, types.get(name, pa.float64())) for name in names])

    def to_arrow(self) -> pa.Table:
        """Return all rows on the driver."""
        return pa.Table.from_batches(map(self.make_converter(), self.blocks.collect_values()), self.schema)

    def write(self, directory: Path) -> None:
        """Write the rows to `directory` as a Parquet table."""
        self.blocks.write_table(directory, self.make_converter(), self.schema)

    def make_converter(self) -> Callable[[Block], pa.RecordBatch]:
        """Return a function that converts one block to a record batch with `schema`."""
        row_index = self.rows
        column_index = self.cols
        row_name, column_name = self.columns[:2]
        schema = self.schema
        first_rank = self.offset + 1
        source_names = pa.array(self.sources, pa.string())

        def build_column(block: Block, name: str) -> pa.Array:
            if name == row_name:
                return row_index.take_ids(block.repeat_per_entry(block.rows))
            if name == column_name:
                return column_index.take_ids(block.cols)
            if name in TEXT_COLUMNS:
                return pa.array(block.entry_values[name], pa.string())
            if name == "source":
                return source_names.take(block.entry_values["source"])
            if name == "rank":
                return pa.array((block.indices_in_row + first_rank).astype(np.int32))
            return pa.array(block.entry_values["value"].astype(float), from_pandas=True)  # NaN becomes null.

        def to_record_batch(block: Block) -> pa.RecordBatch:
            return pa.record_batch([build_column(block, name) for name in schema.names], schema=schema)

        return to_record_batch
