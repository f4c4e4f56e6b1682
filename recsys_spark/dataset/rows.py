"""An input table that is read and validated once, and held as arrays until it is packed into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.chunks import ID_ROLES, Chunk, TableStats
from recsys_spark.dataset.guests import is_guest_id
from recsys_spark.dataset.id_matching import require_any_match
from recsys_spark.dataset.ids import Index, parse_text_ids
from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryBlocks, MemoryEngine
from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array, Block, sort_by_counting, to_indptr
from recsys_spark.settings import InputSettings

MIN_IDS_FOR_OVERLAP_CHECK = 5
GUEST_INDEX = -2  # the index of a value that marks a missing user id; -1 is an unknown id


@dataclass(frozen=True, eq=False)
class Rows(Cacheable):
    """The valid rows of a table. A role is a standard column name, and a side is a role that holds ids."""

    name: str  # for messages
    columns: dict[str, str]  # the original column name of each role
    chunks: Blocks[Chunk]
    stats: TableStats
    untyped: frozenset[str] = frozenset()  # the roles whose ids are strings because the source has no types
    timestamp_ambiguity: str | None = None  # why the timestamps may be misparsed; an error wherever they are needed
    rating_kind: str | None = None  # the kind of feedback that the name of the rating column implies
    guests_allowed: bool = False
    has_baskets: bool = False  # whether the chunks have order ids, which they do only without timestamps
    input_format: InputFormat = field(default_factory=InputFormat)

    @classmethod
    def from_columns(cls, name: str, columns: dict[str, pa.Array]) -> Rows:
        """Return an in-memory table called `name`, from `columns` by role. The rows must be valid."""
        chunk = Chunk.from_arrow(pa.table(columns))
        chunks = MemoryBlocks(MemoryEngine(), [chunk], Layout.create_rowless(1))
        return cls(name, {role: role for role in columns}, chunks, chunk.stats)

    def require_unambiguous_timestamps(self) -> None:
        """Raise `DataError` if the timestamps can be parsed in more than one way."""
        if self.timestamp_ambiguity:
            raise DataError(self.timestamp_ambiguity, self.name)

    @property
    @cached
    def _id_masks(self) -> dict[str, Array]:
        """For each side, whether each distinct value is an id and not a guest marker."""
        value_counts = self.stats.value_counts
        distinct_values = {side: value_counts[side].values for side in ID_ROLES if side in value_counts}
        masks = {side: np.ones(len(values), bool) for side, values in distinct_values.items()}
        if self.guests_allowed and "user" in masks:
            masks["user"] = ~is_guest_id(distinct_values["user"], self.input_format.guest_ids)
        return masks

    @property
    @cached
    def ids(self) -> dict[str, pa.Array]:
        """The distinct ids of each side."""
        raw_ids = {side: self.stats.value_counts[side].values.filter(is_id) for side, is_id in self._id_masks.items()}
        return {side: parse_text_ids(ids) if side in self.untyped else ids for side, ids in raw_ids.items()}

    @property
    @cached
    def guest_row_count(self) -> int:
        """The number of valid rows without a user id."""
        if not self.guests_allowed or "user" not in self.ids:
            return 0
        user_row_count = self.stats.value_counts["user"].counts[self._id_masks["user"]].sum()
        return int(self.stats.valid_row_count - user_row_count)

    def _find_value_indices(self, side: str, index: Index) -> Array:
        """Return the index in `index` of each distinct value of `side`: -1 if unknown, `GUEST_INDEX` for a guest."""
        indices = np.full(len(self._id_masks[side]), GUEST_INDEX, np.int32)
        indices[self._id_masks[side]] = index.find_indices(self.ids[side])
        return indices

    @property
    def sides(self) -> list[str]:
        return list(self.ids)

    def require_overlap(self, side: str, index: Index, settings: InputSettings) -> None:
        """Raise `DataError` if `side` has many ids and none is in `index`, which indicates a wrong column or format."""
        ids = self.ids[side]
        if len(ids) >= MIN_IDS_FOR_OVERLAP_CHECK:
            require_any_match(self.name, side, ids, index, settings)

    def select_raw_ids(self, side: str, index: Index) -> pa.Array:
        """Return the distinct values of column `side` that match an id of `index`, as the table spells them."""
        return self.stats.value_counts[side].values.filter(self._find_value_indices(side, index) >= 0)

    def count_rows_by_id(self, side: str, index: Index) -> Array:
        """Return for each id of `index` the number of rows that have it in column `side`."""
        indices = self._find_value_indices(side, index)
        is_known = indices >= 0
        row_counts = self.stats.value_counts[side].counts
        return np.bincount(indices[is_known], row_counts[is_known], len(index)).astype(np.int64)

    def iter_values_by_id(self, side: str, index: Index, role: str) -> Iterator[tuple[Array, Array]]:
        """Yield for each chunk the index in `index` of each row's `side` (negative if unknown), and its `role` value.

        The chunks are collected on the driver, so the table must be small.
        """
        id_indices = self._find_value_indices(side, index)
        table_dictionary = Index(self.stats.value_counts[side].values)
        for chunk in self.chunks.collect_values():
            table_codes = table_dictionary.find_indices(chunk.stats.value_counts[side].values)
            yield id_indices[table_codes][chunk.columns[side]], chunk.columns[role]

    def pack_blocks(
        self,
        engine: Engine,
        row_index: Index,
        column_index: Index | None,
        layout: Layout,
        transform: Callable[[Block], Block],
        includes_guests: bool = False,
    ) -> Blocks[Block]:
        """Return the table as sparse blocks with sorted columns. Rows with an id that is not indexed are dropped.

        The other columns become entry values. An `event` becomes its index in `stats.event_types`.

        Args:
            engine: The engine that holds the result.
            row_index: The ids of the first side.
            column_index: The ids of the second side. None for a table with one side, whose entries are all in column 0.
            layout: The layout of the result.
            transform: Applied to each packed block.
            includes_guests: Whether the guests' entries are kept, in one row for each item after those of `row_index`.
        """
        sides = self.sides
        value_counts = self.stats.value_counts
        first_guest_row = len(row_index)
        indexes = [row_index] if column_index is None else [row_index, column_index]
        id_indices = {side: self._find_value_indices(side, index) for side, index in zip(sides, indexes, strict=True)}
        dictionaries = {side: Index(value_counts[side].values) for side in sides}
        if "event" in value_counts:
            dictionaries["event"] = Index(pa.array(self.stats.event_types, pa.string()))

        def group_by_row(chunk: Chunk) -> list[Block]:
            columns = dict(chunk.columns)
            for role, dictionary in dictionaries.items():
                table_codes = dictionary.find_indices(chunk.stats.value_counts[role].values)
                indices = id_indices[role][table_codes] if role in sides else table_codes
                columns[role] = np.append(indices, np.int32(GUEST_INDEX))[columns[role]]  # A null has the code -1.
            rows = columns.pop(sides[0])
            cols = np.zeros(len(rows), np.int32) if column_index is None else columns.pop(sides[1])
            if includes_guests:
                rows = np.where(rows == GUEST_INDEX, first_guest_row + cols, rows)

            # Entries with an unknown id are sorted into one extra row, which is dropped.
            sort_keys = np.where((rows < 0) | (cols < 0), layout.row_count, rows)
            indptr, order = sort_by_counting(sort_keys, layout.row_count + 1)
            order = order[: indptr[-2]]
            lengths = np.diff(indptr[:-1])
            nonempty_rows = np.flatnonzero(lengths).astype(np.int32)
            entry_values = {role: values[order] for role, values in columns.items()}
            return [Block(nonempty_rows, to_indptr(lengths[nonempty_rows]), cols[order], entry_values)]

        return engine.import_blocks(self.chunks).shuffle_rows(
            group_by_row, layout, lambda rows, slices: transform(Block.merge_entries(rows, slices).sort_columns())
        )

    def pack_pairs(self, engine: Engine, row_index: Index, column_index: Index, layout: Layout) -> Blocks[Block]:
        """Return the distinct pairs as blocks without values. The arguments are those of `pack_blocks`."""
        return self.pack_blocks(engine, row_index, column_index, layout, lambda block: block.group_duplicates()[0])
