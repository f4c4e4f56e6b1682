"""`Mask`, the rules that decide which columns may enter each row's list."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.jit import compile_inline

# Up to this many lists are a single request, for which the right block stays whole and keeps an index.
MAX_SINGLE_REQUEST_ROWS = 4
NO_BOOST = np.float32(1)


class MaskArrays(NamedTuple):
    """A mask as arrays for the kernels. An empty array disables its rule."""

    excluded_indptr: Array
    excluded: Array
    allowed: Array
    category: Array
    per_category: int
    boost: Array
    highest_boost: np.float32


@dataclass(frozen=True)
class Mask:
    """Rules for the lists of one block of rows."""

    excluded: Block  # each row's excluded columns
    candidates: Block | None = None  # each row's candidates, where they differ by row
    allowed: Array = field(default_factory=lambda: np.empty(0, bool))  # by column, for all rows
    category: Array = field(default_factory=lambda: np.empty(0, np.int32))  # by column; -1 for none
    per_category: int = 0
    boost: Array = field(default_factory=lambda: np.empty(0, np.float32))  # by column, a factor on its score
    category_indices: Block | None = (
        None  # for each value of `category`, the categories that it stands for; by default itself
    )

    @classmethod
    def allow_all(cls, block: Block) -> Mask:
        """Return a mask without rules for the rows of `block`."""
        return cls(Block.of_rows(block.rows))

    def with_excluded_columns(self, cols: Array) -> Mask:
        """Also exclude `cols[row]` from each row, unless it is -1."""
        extra = Block(self.excluded.rows, np.arange(len(cols) + 1), cols.astype(np.int32)).filter_entries(cols >= 0)
        return replace(self, excluded=Block.union_entries([self.excluded, extra]))

    def has_only_exclusions(self, excluded: Block) -> bool:
        """Return whether `excluded` is the only rule of this mask."""
        has_rules = self.candidates is not None or len(self.allowed) or len(self.category) or len(self.boost)
        cols = self.excluded.cols
        return not has_rules and (cols is excluded.cols or np.array_equal(cols, excluded.cols))

    @property
    def has_overlaps(self) -> bool:
        """Whether one category is in several values of `category`.

        Top-k buffers then admit too many entries, and `FallbackFiller` applies the limits.
        """
        return self.category_indices is not None and len(self.category_indices.cols) > self.category_indices.width

    def truncate_columns(self, width: int) -> Mask:
        """Return the mask of the first `width` columns."""
        candidates = (
            self.candidates if self.candidates is None else self.candidates.filter_entries(self.candidates.cols < width)
        )
        return replace(
            self,
            candidates=candidates,
            allowed=self.allowed[:width],
            category=self.category[:width],
            boost=self.boost[:width],
        )

    def select_columns(self, cols: Array, width: int) -> Mask:
        """Return a mask whose column c is `cols[c]` of these `width` columns, or is disallowed if that is -1."""
        positions = np.full(width + 1, -1, np.int32)
        positions[cols] = np.arange(len(cols))
        return replace(
            self,
            excluded=self.excluded.remap_columns(positions).sort_columns(),
            candidates=self.candidates and self.candidates.remap_columns(positions).sort_columns(),
            allowed=(cols >= 0) & (self.allowed[cols] if len(self.allowed) else True),
            category=self.category[cols] if len(self.category) else self.category,
            boost=self.boost[cols] if len(self.boost) else self.boost,
        )

    def filter_allowed_rows(self, right: Block) -> Block:
        """Drop the rows of `right` that no list may contain, to avoid scoring them."""
        if not len(self.allowed) or len(self.excluded) <= MAX_SINGLE_REQUEST_ROWS:
            return right
        return right.take_rows(np.flatnonzero(self.allowed[right.rows]))

    @property
    def arrays(self) -> MaskArrays:
        return MaskArrays(
            self.excluded.indptr,
            self.excluded.cols,
            self.allowed,
            self.category,
            self.per_category,
            self.boost,
            self.boost.max(initial=1) if len(self.boost) else NO_BOOST,
        )


@compile_inline
def search_sorted_range(values: Array, start: int, stop: int, target: int) -> int:
    """Return the index of `target` in the ascending `values[start:stop]`, or -1."""
    low, count = start, stop - start
    while count > 1:  # The loop has no data-dependent branch.
        half = count >> 1
        low += half * (values[np.uint64(low + half)] <= target)
        count -= half
    return low if count and values[low] == target else -1


@compile_inline
def apply_boost(score: float, factor: float) -> float:
    """Scale `score` by `factor`, so that a factor above 1 also raises a negative score."""
    return score * factor if score > 0 else score / factor


@compile_inline
def is_allowed(rules: MaskArrays, row: int, col: int) -> bool:
    if len(rules.allowed) and not rules.allowed[col]:
        return False
    return search_sorted_range(rules.excluded, rules.excluded_indptr[row], rules.excluded_indptr[row + 1], col) < 0
