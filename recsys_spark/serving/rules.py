"""List rules: candidates, exclusions, boosts and category limits, combined into one mask per block."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.labels import Labels
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.stored_rules import compute_boost_factors
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import SettingError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.serving.compiled_rules import CompiledRules
from recsys_spark.settings import Settings


@dataclass(frozen=True)
class ListRules(Cacheable):
    """The rules of one request.

    `candidates` and `exclude` contain either entry ids, which apply to every list, or (list owner, entry) pairs.
    They narrow the `stored` rules, and `boost` multiplies the stored boost.
    """

    candidates: Rows | None
    exclude: Rows | None
    stored: CompiledRules
    default_candidate_count: int  # without candidates, only this many leading ids of `entry_index` are allowed
    categories: Labels | None = None
    per_category: int = 0
    boost: Rows | None = None
    filter_matches: Array | None = None  # for each of `entry_index`, whether it satisfies the setting `filters`

    @classmethod
    def create_for_items(
        cls, data: Dataset, settings: Settings, inputs: Mapping[str, Rows], stored: CompiledRules
    ) -> ListRules:
        """Return the rules for lists of items, from the request's `inputs` and `settings` and the `stored` rules.

        Raises:
            SettingError: If `filters` or `per_category` needs a column that the catalog lacks.
        """
        is_extended = "for" in inputs or "recent" in inputs  # by new items, which are allowed
        columns = data.item_features.columns
        return cls(
            inputs.get("candidates"),
            inputs.get("exclude"),
            stored,
            len(stored.items if is_extended else data.items),
            *_resolve_category_limit(data, settings),
            inputs.get("boost"),
            columns.apply_filters(settings.filters, len(stored.items)) if settings.filters else None,
        )

    @property
    def entry_index(self) -> Index:
        """The index of the list entries: items, or users in lists of similar users."""
        return self.stored.items

    @cached
    def get_common_mask(self) -> Mask:
        """Return the rules that apply to every list, as a one-row mask."""
        boost = self.stored.boost
        if self.boost:
            boost = compute_boost_factors(self.boost, self.entry_index) * (boost if len(boost) else 1)
        mask = Mask(Block.of_rows(np.zeros(1)), allowed=self._compute_allowed(), boost=boost)
        if self.categories is None:
            return mask
        category_codes = self.categories.pad_codes(len(self.entry_index)).astype(np.int32, copy=False)
        return replace(
            mask,
            category=category_codes,
            per_category=self.per_category,
            category_indices=self.categories.category_indices,
        )

    @property
    def has_overlaps(self) -> bool:
        """Whether a category limit applies and one category occurs in several category codes."""
        return self.categories is not None and self.get_common_mask().has_overlaps

    def build_masks(self, excluded: Blocks[Block], row_index: Index) -> Blocks[Mask]:
        """Return a mask per block of `excluded`, which has the entries that each list must never contain.

        `row_index` has the ids of the list owners, against which pair rules are resolved.
        """
        common_mask = self.get_common_mask()
        masks = excluded.map(lambda block: replace(common_mask, excluded=block.with_entry_values()))
        if self.exclude and _has_pairs(self.exclude):
            excluded_pairs = self.exclude.pack_pairs(excluded.engine, row_index, self.entry_index, excluded.layout)
            masks = masks.map(_add_exclusions, excluded_pairs)
        if stored_exclusions := self.stored.gather_pairs("exclude", row_index, excluded):
            masks = masks.map(_add_exclusions, stored_exclusions)
        if self.candidates and _has_pairs(self.candidates):
            candidate_pairs = self.candidates.pack_pairs(excluded.engine, row_index, self.entry_index, excluded.layout)
            masks = masks.map(_set_candidates, candidate_pairs)
        elif stored_candidates := self.stored.gather_pairs("candidates", row_index, excluded):
            masks = masks.map(_set_candidates, stored_candidates)
        return masks.cache()

    def _compute_allowed(self) -> Array:
        """Return whether each of `entry_index` is allowed, or an empty array if all are."""
        restrictions = [] if self.filter_matches is None else [self.filter_matches]
        if self.candidates:
            restrictions.append(self._compute_membership(self.candidates))
        elif self.default_candidate_count < len(self.entry_index) and "candidates" not in self.stored.rules:
            restrictions.append(np.arange(len(self.entry_index)) < self.default_candidate_count)
        if self.exclude and self.exclude.sides and not _has_pairs(self.exclude):
            restrictions.append(~self._compute_membership(self.exclude))
        if not restrictions:
            return self.stored.allowed
        if len(self.stored.allowed):
            restrictions.append(self.stored.allowed)
        allowed: Array = reduce(np.logical_and, restrictions)
        return allowed[:0] if allowed.all() else allowed

    def _compute_membership(self, rows: Rows) -> Array:
        """Return whether each id of `entry_index` occurs in the last id column of `rows`."""
        return rows.count_rows_by_id(rows.sides[-1], self.entry_index) > 0


def _resolve_category_limit(data: Dataset, settings: Settings) -> tuple[Labels | None, int]:
    """Return the categories that the setting `per_category` limits, and the limit."""
    features = data.item_features
    limit = settings.per_category
    if isinstance(limit, dict):
        [(name, column_limit)] = limit.items()
        return features.columns.get_labels(name, "per_category"), column_limit
    if limit is None:
        return None, 0
    if (column := settings.category_column) and features.columns.names and not column.isdigit():
        return features.columns.get_labels(column, "category_column"), limit
    if features.categories is None:
        raise SettingError(
            f"per_category={limit} requires item categories. Pass {format_flag('items')}, and set category_column.",
            "per_category",
        )
    return features.categories, limit


def _add_exclusions(mask: Mask, pairs: Block) -> Mask:
    return replace(mask, excluded=Block.union_entries([mask.excluded, pairs]))


def _set_candidates(mask: Mask, pairs: Block) -> Mask:
    return replace(mask, candidates=pairs)


def _has_pairs(rows: Rows) -> bool:
    return len(rows.sides) == 2
