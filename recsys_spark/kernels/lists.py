"""Completing ranked lists with the popularity fallback."""

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.jit import compile_inline, compile_kernel
from recsys_spark.kernels.mask import MAX_SINGLE_REQUEST_ROWS, Mask, MaskArrays, is_allowed
from recsys_spark.kernels.top_k import select_top_k

MODEL, FALLBACK, EXPLORATION, ATTRIBUTES = range(4)  # the source of an entry
STAGE_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class Popularity:
    """The item scores that rank the fallback."""

    values: Array
    order: Array  # the items, most popular first

    @classmethod
    def from_values(cls, values: Array) -> "Popularity":
        return cls(values, np.argsort(-values, kind="stable").astype(np.int32))

    def pad_items(self, items: int) -> "Popularity":
        """Extend the scores with zeros to the length `items`."""
        known = len(self.values)
        if items == known:
            return self
        return Popularity(
            np.pad(self.values, (0, items - known)), np.append(self.order, np.arange(known, items, dtype=np.int32))
        )

    @property
    def max_value(self) -> float:
        return float(self.values[self.order[0]])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: Array) -> Array:
        return self.values[items]


@dataclass(frozen=True)
class FallbackFiller:
    """Fills lists up to `n` entries that the mask permits."""

    n: int
    popularity: Popularity

    def extend_lists(self, lists: Block, ranked: Block, mask: Mask) -> Block:
        """Append the entries of `ranked` to `lists`, except those that are listed or that `mask` does not permit."""
        if not len(lists.cols) and not mask.has_overlaps:  # Retrieval has applied the mask.
            return ranked.take_first_entries(self.n) if (ranked.lengths > self.n).any() else ranked
        return _append_entries(lists, self.select_entries(lists, ranked, mask))

    def select_entries(self, lists: Block, ranked: Block, mask: Mask) -> Block:
        """Return the first entries of `ranked` that `mask` permits, and that extend `lists` to `n` entries."""
        indptr, chosen = self._select_candidates(
            lists, self.n, mask, ranked.indptr[:-1], ranked.indptr[1:], ranked.cols
        )
        return replace(ranked.permute_entries(chosen), indptr=indptr)

    def fill_lists(self, lists: Block, mask: Mask) -> Block:
        """Append popular items to the `lists` that are short."""
        return lists if (lists.lengths >= self.n).all() else self.add_popular(lists, self.n, mask, FALLBACK)

    def _select_candidates(
        self, lists: Block, limit: int | Array, mask: Mask, starts: Array, stops: Array, candidates: Array
    ) -> tuple[Array, Array]:
        count = int(mask.category.max(initial=-1)) + 1 if mask.category_indices is None else 0
        category_csr = (
            (np.arange(count + 1), np.arange(count, dtype=np.int32))
            if mask.category_indices is None
            else (mask.category_indices.indptr, mask.category_indices.cols)
        )
        limits = np.zeros(len(lists), np.int64) + limit
        listed_by = np.zeros(len(self.popularity), np.int32)  # NumPy touches only the pages that are used.
        return _select_candidates(
            lists.indptr, lists.cols, limits, mask.arrays, category_csr, starts, stops, candidates, listed_by
        )

    def add_popular(self, lists: Block, limit: int | Array, mask: Mask, source: int) -> Block:
        """Append popular items with `source`, until each of `lists` has `limit` entries."""
        if len(mask.boost) or mask.candidates is not None:
            return self._add_boosted_or_listed(lists, limit, mask, source)
        order = self.popularity.order
        if len(mask.allowed) and len(lists) > MAX_SINGLE_REQUEST_ROWS:
            order = order[mask.allowed[order]]
        starts, stops = np.zeros(len(lists), np.int64), np.full(len(lists), len(order), np.int64)
        return self._append_candidates(lists, limit, mask, starts, stops, order, source)

    def _add_boosted_or_listed(self, lists: Block, limit: int | Array, mask: Mask, source: int) -> Block:
        """Do as `add_popular`, for a `mask` with a boost or with candidates, which `order` ignores."""
        values = self.popularity.values
        if len(mask.boost):
            values = values * mask.boost / mask.boost.max()
            mask = replace(mask, boost=mask.boost[:0])
        if mask.candidates is not None:
            ranked = select_top_k(mask.candidates.to_vectors(values[mask.candidates.cols]), len(values))
        elif len(lists) == 1 and not mask.has_overlaps:  # One pass is faster than sorting the catalog.
            ranked = select_top_k(Block.from_dense(lists.rows, values[None]), self.n, mask)
        else:
            return replace(self, popularity=Popularity.from_values(values)).add_popular(lists, limit, mask, source)
        filler = replace(self, popularity=replace(self.popularity, values=values))
        return filler._append_candidates(lists, limit, mask, ranked.indptr[:-1], ranked.indptr[1:], ranked.cols, source)

    def _append_candidates(
        self, lists: Block, limit: int | Array, mask: Mask, starts: Array, stops: Array, candidates: Array, source: int
    ) -> Block:
        indptr, chosen = self._select_candidates(lists, limit, mask, starts, stops, candidates)
        cols = candidates[chosen]
        additions = Block(lists.rows, indptr, cols).to_vectors(self.popularity[cols])
        return _append_entries(lists, label_source(additions, source))


def _append_entries(lists: Block, additions: Block) -> Block:
    return Block.merge_entries(lists.rows, [lists, additions]) if len(lists.cols) else additions


def label_source(lists: Block, source: int) -> Block:
    """Return `lists` with their `value`, and with `source` for every entry."""
    return lists.with_entry_values(value=lists.entry_values["value"], source=np.full(len(lists.cols), source, np.int8))


def create_empty_lists(rows: Array) -> Block:
    return label_source(Block.of_rows(rows).to_vectors(np.empty(0)), MODEL)


def list_stage_lengths(length: int, first_length: int | None) -> list[int]:
    """Return the growing lengths in which a list of `length` is built; just `length` if `first_length` is None.

    A stage only appends, and its size does not depend on `length`, so a list is a prefix of every longer one.
    """
    lengths = [first_length or length]
    while lengths[-1] < length:
        lengths.append(STAGE_GROWTH_FACTOR * lengths[-1])
    return lengths


def cap_by_previous_scores(lists: Block) -> Block:
    """Lower each `value` of `lists` to the lowest before it in its row."""
    return lists.with_entry_values(**lists.entry_values | {"value": _accumulate_minima(*lists.to_csr()[::2])})


def find_min_model_score(lists: Block) -> float:
    """Return the minimum of 0 and the model's scores in `lists`."""
    return float(lists.entry_values["value"][lists.entry_values["source"] == MODEL].min(initial=0))


def rescale_fallback_scores(lists: Block, floor: float, max_popularity: float, demoted: tuple[int, ...]) -> Block:
    """Rescale the scores of the sources `demoted` to below `floor`, in their order."""
    values, sources = lists.entry_values["value"], lists.entry_values["source"]
    if (sources == MODEL).all():
        return lists
    demoted_scores = floor - 1 + values / (2 * max_popularity or 1)
    demoted_scores = np.where(
        sources == ATTRIBUTES, floor - 0.25 + np.tanh(values) / 5, demoted_scores
    )  # above any fallback
    is_demoted = np.logical_or.reduce([sources == source for source in demoted])
    return lists.with_entry_values(
        value=np.where(is_demoted, demoted_scores, values).astype(np.float32), source=sources
    )


@compile_kernel
def _accumulate_minima(indptr: Array, values: Array) -> Array:
    """Return the float32 running minimum [entries] of `values` within each row."""
    minima = values.copy()
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            minima[entry] = min(minima[entry], minima[entry - 1])
    return minima


@compile_inline
def _update_category_counts(
    rules: MaskArrays, category_csr: tuple[Array, Array], category_counts: Array, col: int, change: int
) -> bool:
    """Add `change` to the counts of the categories of `col`. Return whether one of them was full."""
    is_full = False
    if len(rules.category) and rules.category[col] >= 0:
        for index in range(category_csr[0][rules.category[col]], category_csr[0][rules.category[col] + 1]):
            is_full |= category_counts[category_csr[1][index]] >= rules.per_category
            category_counts[category_csr[1][index]] += change
    return is_full


@compile_kernel
def _select_candidates(
    indptr: Array,
    cols: Array,
    limits: Array,
    rules: MaskArrays,
    category_csr: tuple[Array, Array],
    starts: Array,
    stops: Array,
    candidates: Array,
    listed_by: Array,
) -> tuple[Array, Array]:
    """Select the first allowed `candidates[starts[row]:stops[row]]` that extend each list to its length in `limits`.

    The lists are the CSR arrays `indptr` and `cols`. Return an int64 indptr, and int64 indices into `candidates`.
    `listed_by` is a scratch array of int32 zeros, one for each column.
    """
    chosen = np.empty(np.minimum(limits, stops - starts).sum(), np.int64)
    chosen_indptr, count = np.zeros(len(indptr), np.int64), 0
    category_counts = np.zeros(len(category_csr[1]), np.int32)
    allowed = rules.allowed
    for row in range(len(limits)):
        size = indptr[row + 1] - indptr[row]
        for col in cols[indptr[row] : indptr[row + 1]]:
            listed_by[col] = row + 1
            _update_category_counts(rules, category_csr, category_counts, col, 1)
        for position in range(starts[row], stops[row]):
            if size >= limits[row]:
                break
            col = candidates[position]
            if len(allowed) and not allowed[col]:  # A filter can reject most items, and `is_allowed` is slower.
                continue
            if (
                is_allowed(rules, row, col)
                and listed_by[col] != row + 1
                and not _update_category_counts(rules, category_csr, category_counts, col, 0)
            ):
                listed_by[col], chosen[count] = row + 1, position
                _update_category_counts(rules, category_csr, category_counts, col, 1)
                count, size = count + 1, size + 1
        for col in cols[indptr[row] : indptr[row + 1]]:
            _update_category_counts(rules, category_csr, category_counts, col, -1)
        for position in chosen[chosen_indptr[row] : count]:
            _update_category_counts(rules, category_csr, category_counts, candidates[position], -1)
        chosen_indptr[row + 1] = count
    return chosen_indptr, chosen[:count]
