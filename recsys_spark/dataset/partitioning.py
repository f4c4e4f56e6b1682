"""The engine that holds a dataset's blocks, and the limits on their size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recsys_spark.engine.blocks import Engine
from recsys_spark.engine.layout import BYTES_PER_ENTRY, Layout
from recsys_spark.kernels.block import Array
from recsys_spark.settings import DEFAULT_ROW_BYTES, SIDES, ModelSettings, Settings, Side


class DatasetSize(NamedTuple):
    entry_count: int
    user_count: int
    item_count: int


@dataclass(frozen=True)
class Partitioning:
    """Divides users or items into blocks that fit a memory budget."""

    engine: Engine
    budget: int  # bytes per block
    row_bytes: dict[Side, int]  # bytes of model state per user and per item

    @classmethod
    def from_settings(cls, engine: Engine, budget: int, model_settings: Sequence[ModelSettings]) -> Partitioning:
        """Return a partitioning with `budget` bytes per block, for the largest rows that `model_settings` need."""
        row_bytes = {
            side: max((settings.estimate_row_bytes(side) for settings in model_settings), default=DEFAULT_ROW_BYTES)
            for side in SIDES
        }
        return cls(engine, budget, row_bytes)

    def create_layout(self, entry_counts: Array, side: Side = "users") -> Layout:
        """Return a layout for rows of `side` that have `entry_counts` entries."""
        if len(entry_counts) == 1:
            return Layout((0, 1), 1, side)
        return Layout.from_entry_counts(entry_counts, self.budget, self.engine.core_count, self.row_bytes[side], side)

    def estimate_bytes(self, size: DatasetSize) -> int:
        """Return the memory that the entries and the model state of a dataset of `size` need."""
        return (
            size.entry_count * BYTES_PER_ENTRY
            + size.user_count * self.row_bytes["users"]
            + size.item_count * self.row_bytes["items"]
        )


# Chooses the engine and the block size for the models to fit.
Partitioner = Callable[[Settings, Sequence[ModelSettings], DatasetSize], Partitioning]
