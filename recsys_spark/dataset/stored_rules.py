"""The list rules that a model stores: its candidates, exclusions and boosts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import DataError, format_flag
from recsys_spark.kernels.block import Array, Block

RULE_PURPOSES = ("candidates", "exclude", "boost")
MAX_BOOST = 1e9


@dataclass(frozen=True, eq=False)
class StoredRule:
    """One of `RULE_PURPOSES`. It has indexes of its own, so it also covers ids that are added after training."""

    items: Index
    factors: Array | None = None  # of a boost, for each of `items`
    users: Index | None = None  # of user-item pairs
    pair_counts: Array | None = None  # for each of `users`
    pairs: Blocks[Block] | None = None  # `users` × `items`

    @classmethod
    def from_rows(cls, rows: Rows, partitioning: Partitioning) -> StoredRule:
        """Return a boost, a set of items or a set of user-item pairs, depending on the columns of `rows`."""
        items = Index.from_ids(rows.ids["item"])
        if "boost" in rows.columns:
            return cls(items, factors=compute_boost_factors(rows, items))
        if "user" not in rows.ids:
            return cls(items)
        users = Index.from_ids(rows.ids["user"])
        pair_counts = rows.count_rows_by_id("user", users)
        pairs = rows.pack_pairs(partitioning.engine, users, items, partitioning.create_layout(pair_counts)).cache()
        return cls(items, users=users, pair_counts=pair_counts, pairs=pairs)


def build_stored_rules(inputs: Mapping[str, Rows], partitioning: Partitioning) -> dict[str, StoredRule]:
    """Return the non-empty rules among `inputs`, by purpose."""
    return {
        purpose: StoredRule.from_rows(rows, partitioning)
        for purpose, rows in inputs.items()
        if purpose in RULE_PURPOSES and rows.stats.row_count
    }


def compute_boost_factors(boost: Rows, items: Index) -> Array:
    """Return the factor of each of `items`: the highest of its rows in `boost`, or 1 if it has none.

    Raises:
        DataError: If a factor is not between 1 / `MAX_BOOST` and `MAX_BOOST`.
    """
    factors = np.zeros(len(items), np.float32)
    for item_indices, values in boost.iter_values_by_id("item", items, "boost"):
        for invalid_value in values[~((values >= 1 / MAX_BOOST) & (values <= MAX_BOOST))][:1]:
            raise DataError(
                f"{boost.name} has the boost {invalid_value:g}. A boost is a positive factor, where 1 changes nothing; "
                f"to leave an item out, use {format_flag('exclude')}.",
                boost.name,
            )
        is_known = item_indices >= 0
        np.maximum.at(factors, item_indices[is_known], values[is_known])
    return np.where(factors > 0, factors, np.float32(1))
