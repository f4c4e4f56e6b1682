"""`Block`, a CSR matrix of some users or items, with named value arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.caching import Cacheable, cached
from recsys_spark.kernels.jit import compile_kernel

Array = NDArray[Any]
MAX_SHORT_ROW_LENGTH = 500  # Up to this many entries, a vectorized quadratic sort is fastest.


class Csr(NamedTuple):
    """The arrays of a CSR matrix: int64 `indptr` [rows + 1], int32 `cols` [entries] and float32 `values` [entries]."""

    indptr: Array
    cols: Array
    values: Array


@dataclass(frozen=True)
class Block(Cacheable):
    """Sparse rows with named values for each entry, and named values or vectors for each row.

    `rows` and `cols` are positions in an id index. Rows ascend. Columns ascend within a row,
    except in ranked lists, where the best comes first.
    """

    rows: Array
    indptr: Array
    cols: Array
    entry_values: dict[str, Array] = field(default_factory=dict)
    row_values: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of_rows(cls, rows: Array, /, **row_values: Array) -> Block:
        """Return a block with `rows`, their `row_values`, and no entries."""
        return cls(rows.astype(np.int32), np.zeros(len(rows) + 1, np.int64), np.empty(0, np.int32), {}, row_values)

    @classmethod
    def from_single_row(cls, cols: Array) -> Block:
        return cls(np.zeros(1, np.int32), np.array([0, len(cols)]), cols)

    @classmethod
    def from_shared_columns(cls, rows: Array, cols: Array) -> Block:
        """Return a block without values in which each of `rows` has all of `cols`."""
        return cls(rows, np.arange(len(rows) + 1) * len(cols), np.tile(cols, len(rows)))

    @classmethod
    def from_dense(cls, rows: Array, matrix: Array, cols: Array | None = None) -> Block:
        """Return every element of `matrix` as an entry's `value`. `cols` labels its columns, by default from 0."""
        cols = np.arange(matrix.shape[1], dtype=np.int32) if cols is None else cols
        return cls.from_shared_columns(rows, cols).to_vectors(matrix.ravel())

    @classmethod
    def from_entries(cls, rows: Array, row_indices: Array, cols: Array, /, **entries: Array) -> Block:
        """Pack entries given in any order. `row_indices` index `rows`. Duplicates are kept in their input order."""
        indptr, order = sort_by_counting(row_indices, len(rows))
        return cls(
            rows.astype(np.int32), indptr, cols[order].astype(np.int32), _index_arrays(entries, order)
        ).sort_columns()

    @classmethod
    def stack_rows(cls, blocks: Sequence[Block]) -> Block:
        """Return one block with the rows of all `blocks`, sorted. The blocks must have disjoint rows."""
        if len(blocks) == 1:
            return blocks[0]
        result = cls.concatenate_rows(sorted(blocks, key=lambda block: block.rows[:1].tolist()))
        return result if (np.diff(result.rows) > 0).all() else result.take_rows(np.argsort(result.rows))

    @classmethod
    def concatenate_rows(cls, blocks: Sequence[Block]) -> Block:
        """Concatenate the rows of `blocks` without sorting, so that lookups by row id are invalid on the result."""
        return cls(
            np.concatenate([block.rows for block in blocks]),
            to_indptr(np.concatenate([block.lengths for block in blocks])),
            np.concatenate([block.cols for block in blocks]),
            {name: np.concatenate([block.entry_values[name] for block in blocks]) for name in blocks[0].entry_values},
            {name: np.concatenate([block.row_values[name] for block in blocks]) for name in blocks[0].row_values},
        )

    @classmethod
    def merge_entries(cls, rows: Array, blocks: Sequence[Block]) -> Block:
        """Return a block in which each of `rows` has its entries from all `blocks`, in the order of `blocks`."""
        empty_block = cls.of_rows(rows)
        indptr, order = sort_by_counting(
            np.concatenate([block.repeat_per_entry(empty_block.find_rows(block.rows)) for block in blocks]), len(rows)
        )
        entries = {
            name: np.concatenate([block.entry_values[name] for block in blocks])[order]
            for name in blocks[0].entry_values
        }
        return cls(empty_block.rows, indptr, np.concatenate([block.cols for block in blocks])[order], entries)

    @classmethod
    def union_entries(cls, blocks: Sequence[Block]) -> Block:
        """Return the distinct entries of `blocks`, which have the same rows, without values."""
        if len(blocks[0]) == 1:
            cols = sorted({col for block in blocks for col in block.cols.tolist()})
            return cls(blocks[0].rows, np.array([0, len(cols)]), np.array(cols, np.int32))
        result = cls.merge_entries(blocks[0].rows, [block.with_entry_values() for block in blocks]).sort_columns()
        return result.group_duplicates()[0]

    @classmethod
    def concatenate_columns(cls, blocks: Sequence[Block], widths: Sequence[int]) -> Block:
        """Return `blocks`, which have the same rows and the column counts `widths`, side by side."""
        offsets = to_indptr(np.array(widths)).astype(np.int32)
        shifted = [replace(block, cols=block.cols + offset) for block, offset in zip(blocks, offsets, strict=False)]
        return cls.merge_entries(blocks[0].rows, shifted)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def lengths(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    @cached
    def width(self) -> int:
        """The highest column index plus one."""
        return int(self.cols.max(initial=-1)) + 1

    @property
    def entry_row_indices(self) -> Array:
        """The index of each entry's row in this block."""
        return self.repeat_per_entry(np.arange(len(self), dtype=np.int32))

    @property
    def indices_in_row(self) -> Array:
        """The index of each entry within its row."""
        return np.arange(len(self.cols)) - self.repeat_per_entry(self.indptr[:-1])

    @property
    def nbytes(self) -> int:
        return sum(
            a.nbytes
            for a in (self.rows, self.indptr, self.cols, *self.entry_values.values(), *self.row_values.values())
        )

    def to_csr(self, name: str = "value") -> Csr:
        return Csr(self.indptr, self.cols, np.ascontiguousarray(self.entry_values[name], np.float32))

    def repeat_per_entry(self, per_row: Array) -> Array:
        """Repeat each value of `per_row` once for each entry of that row."""
        return per_row.repeat(len(self.cols) if len(self.rows) == 1 else self.lengths, axis=0)

    def sum_by_row(self, per_entry: Array) -> Array:
        return _sum_rows(self.indptr, _to_summable(per_entry))

    def compute_row_maxima(self, per_entry: Array) -> Array:
        return self.reduce_by_row(np.maximum, per_entry)

    def reduce_by_row(self, operation: np.ufunc, per_entry: Array) -> Array:
        """Reduce `per_entry` within each row by `operation`. An empty row yields 0."""
        if len(self.rows) == 1 and len(per_entry):
            return operation.reduce(per_entry, keepdims=True)
        is_non_empty = self.lengths > 0
        return _scatter_to_mask(operation.reduceat(per_entry, self.indptr[:-1][is_non_empty]), is_non_empty)

    def compute_row_means(self, per_entry: Array, damping: float = 0.0) -> Array:
        return divide_or_zero(self.sum_by_row(per_entry), self.lengths + damping)

    def normalize_rows(self) -> Block:
        """Scale each row's `value` to unit L2 norm."""
        values = self.entry_values["value"]
        return self.to_vectors(
            divide_or_zero(values, self.repeat_per_entry(np.sqrt(self.sum_by_row(np.square(values, dtype=np.float64)))))
        )

    def discount_by_length(self, power: float) -> Block:
        """Divide each row's `value` by its entry count raised to `power`."""
        return (
            self.to_vectors(self.entry_values["value"] / self.repeat_per_entry(self.lengths**power)) if power else self
        )

    def sum_by_column(self, width: int, per_entry: Array | None = None) -> Array:
        """Return the float64 sums of `per_entry`, by default of ones, for at least `width` columns."""
        values = _to_summable(np.empty(0, np.float32) if per_entry is None else per_entry)
        return _sum_columns(self.cols.astype(np.int32, copy=False), values, max(width, self.width))

    def with_entry_values(self, **entries: Array) -> Block:
        """Return the same sparsity pattern with only the given entry values."""
        return Block(self.rows, self.indptr, self.cols, entries, self.row_values)

    def with_row_values(self, **row_values: Array) -> Block:
        return Block(self.rows, self.indptr, self.cols, self.entry_values, self.row_values | row_values)

    def to_vectors(self, values: Array, **row_values: Array) -> Block:
        """Return the same sparsity pattern with `values` as the float32 `value`, which scorers read."""
        return Block(self.rows, self.indptr, self.cols, {"value": values.astype(np.float32, copy=False)}, row_values)

    def filter_entries(self, keep: Array) -> Block:
        """Return all rows, with only the entries where the mask `keep` is true."""
        if keep.all():
            return self
        kept = keep.nonzero()[0]
        entry_values = _index_arrays(self.entry_values, kept)
        return Block(self.rows, kept.searchsorted(self.indptr), self.cols[kept], entry_values, self.row_values)

    def drop_empty_rows(self) -> Block:
        """Return the rows that have at least one entry."""
        keep = self.lengths > 0
        return Block(
            self.rows[keep],
            to_indptr(self.lengths[keep]),
            self.cols,
            self.entry_values,
            _index_arrays(self.row_values, keep),
        )

    def group_duplicates(self) -> tuple[Block, Block]:
        """Return the distinct entries without values, and a block with one row of duplicates for each.

        The columns must be sorted.
        """
        is_first = np.diff(self.cols, prepend=-1) != 0
        is_first[self.indptr[:-1][self.lengths > 0]] = True
        distinct = self.with_entry_values().filter_entries(is_first)
        return distinct, Block(
            distinct.cols, np.append(np.flatnonzero(is_first), len(is_first)), self.cols, self.entry_values
        )

    def sum_duplicates(self, name: str = "value", dtype: type = np.float32) -> Block:
        """Return one entry for each row and column, in ascending order, with the sum of their `name`."""
        distinct, duplicates = self.sort_columns().group_duplicates()
        return distinct.with_entry_values(**{name: duplicates.sum_by_row(duplicates.entry_values[name]).astype(dtype)})

    def remap_columns(self, positions: Array) -> Block:
        """Map each column c to `positions[c]`, and drop the entries that map to -1."""
        cols = positions[self.cols]
        return replace(self, cols=cols).filter_entries(cols >= 0)

    def take_first_entries(self, count: int | Array) -> Block:
        """Return the first `count` entries of each row."""
        limits = self.repeat_per_entry(count) if isinstance(count, np.ndarray) else count
        return self.filter_entries(self.indices_in_row < limits)

    def skip_first_entries(self, count: int) -> Block:
        """Return each row without its first `count` entries."""
        return self.filter_entries(self.indices_in_row >= count) if count else self

    def take_last_entries(self, count: int) -> Block:
        """Return the last `count` entries of each row."""
        return self.filter_entries(self.indices_in_row >= self.repeat_per_entry(self.lengths - count))

    def extract_ranges(self, starts: Array, stops: Array) -> Block:
        """Return one row, numbered from 0, for each range of entries `starts[i]:stops[i]`."""
        indptr = to_indptr(stops - starts)
        entries = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], stops - starts)
        return Block(
            np.arange(len(starts), dtype=np.int32),
            indptr,
            self.cols[entries],
            _index_arrays(self.entry_values, entries),
        )

    def slice_rows(self, start: int, stop: int) -> Block:
        """Return a view of the rows at the indices `start:stop`."""
        indptr = self.indptr[start : stop + 1]
        rows, entries = slice(start, stop), slice(indptr[0], indptr[-1])
        return Block(
            self.rows[rows],
            indptr - indptr[0],
            self.cols[entries],
            _index_arrays(self.entry_values, entries),
            _index_arrays(self.row_values, rows),
        )

    def slice_row_range(self, low: int, high: int) -> Block:
        """Return a view of the rows whose ids are in [`low`, `high`)."""
        start, stop = self.rows.searchsorted(np.array([low, high], self.rows.dtype)).tolist()
        return self if stop - start == len(self) else self.slice_rows(start, stop)

    def split_into_chunks(self, nbytes: int) -> list[Block]:
        """Return at least one consecutive slice, each of about `nbytes` bytes."""
        count = min(self.nbytes // nbytes + 1, max(len(self), 1))
        cumulative_load = self.indptr + np.arange(len(self) + 1)
        inner_boundaries = np.unique(
            np.searchsorted(cumulative_load, np.arange(1, count) * cumulative_load[-1] / count)
        )
        boundaries = [0, *inner_boundaries[inner_boundaries < len(self)].tolist(), len(self)]
        return [self.slice_rows(start, stop) for start, stop in itertools.pairwise(boundaries)]

    def take_rows(self, positions: Array) -> Block:
        taken = self.extract_ranges(self.indptr[positions], self.indptr[1:][positions])
        return Block(
            self.rows[positions],
            taken.indptr,
            taken.cols,
            taken.entry_values,
            _index_arrays(self.row_values, positions),
        )

    def filter_rows(self, rows: Array) -> Block:
        """Return the rows of this block whose ids are in `rows`."""
        positions = self.find_rows(np.unique(rows))
        return self.take_rows(positions[positions >= 0])

    def find_rows(self, rows: Array) -> Array:
        """Return the index of each of `rows` in this block, or -1."""
        return _find_rows(self.rows.astype(np.int32, copy=False), np.ascontiguousarray(rows, np.int32))

    def find_entries(self, queries: Block, row_indices: Array | None = None) -> Array:
        """Return the index of each entry of `queries` in this block, whose columns are sorted, or -1.

        `row_indices` has this block's row for each row of `queries`. By default, both blocks have the same rows.
        """
        return _find_entries(
            self.indptr,
            np.arange(len(self)) if row_indices is None else row_indices.astype(np.int64),
            self.cols.astype(np.int32, copy=False),
            queries.indptr,
            queries.cols.astype(np.int32, copy=False),
        )

    def lookup_values(self, queries: Block, name: str, default: Array | float) -> Array:
        """Return the values `name` at the entries of `queries`, with `default` for missing entries."""
        positions = self.find_entries(queries)
        return np.where(positions >= 0, np.append(self.entry_values[name], np.float32(0))[positions], default).astype(
            np.float32
        )

    def contains_entries(self, queries: Block) -> Array:
        """Return whether this block has each entry of `queries`."""
        return self.find_entries(queries) >= 0

    def reindex_rows(self, rows: Array) -> Block:
        """Return a block with exactly `rows`. A missing row has no entries, and zeros as row values."""
        if rows is self.rows or np.array_equal(rows, self.rows):
            return self
        positions = self.find_rows(rows)
        is_present = positions >= 0
        known = (
            self
            if is_present.sum() == len(self) and (np.diff(positions[is_present]) > 0).all()
            else self.take_rows(positions[is_present])
        )
        row_values = {name: _scatter_to_mask(values, is_present) for name, values in known.row_values.items()}
        return Block(
            rows.astype(np.int32),
            to_indptr(_scatter_to_mask(known.lengths, is_present)),
            known.cols,
            known.entry_values,
            row_values,
        )

    def sort_columns(self) -> Block:
        """Sort each row's entries by column. The sort is stable."""
        descents = np.flatnonzero(self.cols[1:] < self.cols[:-1]) + 1
        if len(descents) <= len(self) and np.isin(descents, self.indptr).all():
            return self
        if self.lengths @ self.lengths <= MAX_SHORT_ROW_LENGTH * len(self.cols):
            return self.permute_entries(_argsort_within_rows(self.indptr, self.cols.astype(np.int32, copy=False)))
        if len(self) == 1:
            return self.permute_entries(np.argsort(self.cols, kind="stable"))
        return self.sort_entries_by_order(sort_by_counting(self.cols, self.width)[1])

    def sort_entries_by(self, keys: Array) -> Block:
        """Sort each row's entries by `keys`. The sort is stable."""
        return self.sort_entries_by_order(np.argsort(keys, kind="stable"))

    def sort_entries_by_order(self, order: Array) -> Block:
        """Sort each row's entries by their position in `order`, a permutation of all entries."""
        return self.permute_entries(order[sort_by_counting(self.entry_row_indices[order], len(self))[1]])

    def permute_entries(self, order: Array) -> Block:
        return Block(self.rows, self.indptr, self.cols[order], _index_arrays(self.entry_values, order), self.row_values)

    def transpose_entries(self, width: int) -> Block:
        indptr, order = sort_by_counting(self.cols, width)
        return Block(
            np.arange(width, dtype=np.int32),
            indptr,
            self.repeat_per_entry(self.rows)[order],
            _index_arrays(self.entry_values, order),
        )


def to_indptr(lengths: Array) -> Array:
    """Return the cumulative sum of `lengths` with a leading 0."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=indptr[1:])
    return indptr


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, with 0 where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def sort_by_counting(keys: Array, count: int) -> tuple[Array, Array]:
    """Stably sort `keys`, which are in [0, `count`). Return the start of each key's run, and the permutation."""
    return _run_counting_sort(np.ascontiguousarray(keys, np.int32), count)


@compile_kernel
def _run_counting_sort(keys: Array, count: int) -> tuple[Array, Array]:
    """From int32 `keys` [n], return int64 run starts [count + 1] and the int64 permutation [n]."""
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        order[starts[key + 1]] = position
        starts[key + 1] += 1
    return starts[:-1], order


@compile_kernel
def _argsort_within_rows(indptr: Array, cols: Array) -> Array:
    """Return the int64 permutation [entries] that stably sorts the int32 `cols` within each row."""
    order = np.full(len(cols), -1, np.int64)
    for row in range(len(indptr) - 1):
        row_cols = cols[indptr[row] : indptr[row + 1]]
        for index, col in enumerate(row_cols):
            smaller_count = np.int32(0)
            for other in range(len(row_cols)):
                smaller_count = np.int32(smaller_count + (row_cols[other] < col))
            destination = indptr[row] + smaller_count
            while order[destination] >= 0:  # equal columns keep their order
                destination += 1
            order[destination] = indptr[row] + index
    return order


@compile_kernel
def _find_rows(rows: Array, queries: Array) -> Array:
    """Return the int64 index in the ascending int32 `rows` of each int32 query, or -1."""
    positions = np.full(len(queries), -1, np.int64)
    is_range = len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
    for query_index, query in enumerate(queries):
        index = query - rows[0] if is_range else np.searchsorted(rows, query)
        if 0 <= index < len(rows) and rows[index] == query:
            positions[query_index] = index
    return positions


@compile_kernel
def _find_entries(indptr: Array, row_indices: Array, cols: Array, query_indptr: Array, queries: Array) -> Array:
    """Return the int64 index [queries] in `cols` of each int32 query column, or -1."""
    positions = np.full(len(queries), -1, np.int64)
    for query_row, row in enumerate(row_indices):
        row_cols = cols[indptr[row] : indptr[row + 1]]
        for entry in range(query_indptr[query_row], query_indptr[query_row + 1]):
            index = np.searchsorted(row_cols, queries[entry])
            if index < len(row_cols) and row_cols[index] == queries[entry]:
                positions[entry] = indptr[row] + index
    return positions


@compile_kernel
def _sum_rows(indptr: Array, values: Array) -> Array:
    """Return the float64 sums [rows] of `values` [entries]."""
    out = np.empty(len(indptr) - 1)
    for row in range(len(out)):
        total = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += values[entry]
        out[row] = total
    return out


@compile_kernel
def _sum_columns(cols: Array, values: Array, width: int) -> Array:
    """Return the float64 sums [width] of `values` [entries], or the entry counts if `values` is empty."""
    out = np.zeros(width)
    for entry in range(len(cols)):
        out[cols[entry]] += values[entry] if len(values) else 1
    return out


def _to_summable(values: Array) -> Array:
    """Return `values` as float32 or float64, since each dtype needs a compilation."""
    return np.ascontiguousarray(values, np.float32 if values.dtype in (np.float32, bool) else np.float64)


def _index_arrays(arrays: dict[str, Array], indices: Array | slice) -> dict[str, Array]:
    return {name: values[indices] for name, values in arrays.items()}


def _scatter_to_mask(values: Array, mask: Array) -> Array:
    result = np.zeros((len(mask), *values.shape[1:]), values.dtype)
    result[mask] = values
    return result
