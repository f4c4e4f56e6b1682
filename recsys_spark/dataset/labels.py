"""Dictionary-encoded text values of items, such as titles or categories."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.attributes import normalize_categories
from recsys_spark.dataset.ids import Index, format_ids
from recsys_spark.kernels.block import Array, Block

VALUE_SEPARATOR = "|"


@dataclass(frozen=True, eq=False)
class Labels(Cacheable):
    """One dictionary-encoded label for each item: its title, or its categories as `a|b`."""

    names: Index
    codes: Array  # each item's index in `names`, or -1

    @classmethod
    def create_empty(cls) -> Labels:
        return cls(Index(pa.array([], pa.string())), np.empty(0, np.int32))

    def with_values(self, values_by_item: Block, values: Index, item_count: int) -> Labels:
        """Return labels for `item_count` items. The rows of `values_by_item`, which index `values`, replace theirs."""
        texts = format_ids(values.take_ids(values_by_item.cols))
        text_lists = pa.ListArray.from_arrays(values_by_item.indptr.astype(np.int32), texts)
        labels = pc.binary_join(text_lists, VALUE_SEPARATOR)
        names = Index(format_ids(self.names.ids)).with_ids(labels)
        codes = self.pad_codes(item_count).copy()
        codes[values_by_item.rows] = names.find_indices(labels)
        return Labels(names, codes)

    def pad_codes(self, item_count: int) -> Array:
        """Return `codes` extended to `item_count` items with -1."""
        added_count = item_count - len(self.codes)
        return np.pad(self.codes, (0, added_count), constant_values=-1) if added_count else self.codes

    @property
    def category_indices(self) -> Block:
        """A labels × categories block with the distinct categories of each label."""
        return self._split_labels()[0]

    def get_item_categories(self, item_count: int) -> Block:
        """Return an items × categories block for `item_count` items."""
        categories = self.category_indices
        codes = self.pad_codes(item_count)
        starts = categories.indptr[codes]
        return categories.extract_ranges(starts, np.where(codes >= 0, categories.indptr[codes + 1], starts))

    def find_labels(self, category_names: Iterable[str]) -> Array:
        """Return whether each label has one of `category_names`, in any letter case."""
        categories = self.category_indices
        index_by_name = self._index_categories()
        is_selected = np.zeros(categories.width + 1, bool)
        is_selected[[index_by_name.get(_normalize_category(name), -1) for name in category_names]] = True
        return categories.sum_by_row(is_selected[categories.cols]) > 0

    def get_label(self, item_index: int) -> Any:
        """Return the label of the item at `item_index`, or None if it has none."""
        has_label = 0 <= item_index < len(self.codes) and self.codes[item_index] >= 0
        return self.names.ids[self.codes[item_index]].as_py() if has_label else None

    @cached
    def _index_categories(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self._split_labels()[1].to_pylist())}

    @cached
    def _split_labels(self) -> tuple[Block, pa.Array]:
        """Return `category_indices`, and the normalized name of each category."""
        category_lists = pc.split_pattern(format_ids(self.names.ids), VALUE_SEPARATOR)
        encoded = normalize_categories(pc.list_flatten(category_lists)).dictionary_encode()
        categories = Block(
            np.arange(len(category_lists), dtype=np.int32),
            np.asarray(category_lists.offsets, np.int64),
            np.array(encoded.indices.fill_null(-1)),
        )
        named = categories.filter_entries(categories.cols >= 0)
        return named.sort_columns().group_duplicates()[0], encoded.dictionary


@lru_cache(2**12)
def _normalize_category(name: str) -> str | None:
    return normalize_categories(pa.array([name]))[0].as_py()
