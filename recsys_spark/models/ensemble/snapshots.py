"""The popularity and the activity of the items, as of the time at which each user is ranked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from recsys_spark.dataset.activity import ItemActivity
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import FALLBACK, FallbackFiller, Popularity, create_empty_lists
from recsys_spark.kernels.mask import Mask


@dataclass(frozen=True, eq=False)
class ItemSnapshots:
    """One snapshot in inference, and one for each of several past times in validation."""

    popularities: Sequence[Popularity]
    activities: Sequence[ItemActivity] = ()  # one for each of `popularities`, or none if the ranker reads no events
    index_by_user: Array | None = None  # the snapshot of each user; None means the first

    @classmethod
    def from_activities(
        cls, activities: Sequence[ItemActivity], half_life: float | None, index_by_user: Array | None = None
    ) -> ItemSnapshots:
        """Return snapshots whose popularity decays by `half_life` days."""
        popularities = [Popularity.from_values(activity.get_popularity(half_life)) for activity in activities]
        return cls(popularities, activities, index_by_user)

    def make_popular_selector(self, count: int) -> Callable[[Mask], Block]:
        """Return a function from a mask to the `count` most popular allowed items of each of its users."""
        fillers = [FallbackFiller(count, popularity) for popularity in self.popularities]
        index_by_user = self.index_by_user

        def select_popular(mask: Mask) -> Block:
            rows = mask.excluded.rows
            empty_lists = create_empty_lists(rows)
            indices = np.zeros(len(rows), int) if index_by_user is None else index_by_user[rows]
            lists = [
                filler.add_popular(empty_lists, count * (indices == index), mask, FALLBACK)
                for index, filler in enumerate(fillers)
            ]
            return lists[0] if len(lists) == 1 else Block.merge_entries(rows, lists)

        return select_popular
