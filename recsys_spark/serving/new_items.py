"""The items of a single request's `recent` that the model does not know.

A batch extends the model by its new items, which rebuilds every index. A single request instead binds its new items to
placeholders, in a copy of the model that is extended once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.kernels.block import Array
from recsys_spark.models.bundle import ModelBundle

PLACEHOLDER_COUNT = 16  # The model ignores a request's further new items. `seen` still hides them.


@dataclass(frozen=True)
class NewItems:
    bundle: ModelBundle  # the model with the placeholders
    data: Dataset  # its dataset, with the ids of the new items in place of the first placeholders
    item_indices: Array  # for each item of `bundle`, its index in the request's items, or -1 if it is unbound

    @classmethod
    def bind_placeholders(cls, bundle: ModelBundle, recent: Rows, request_items: Index) -> NewItems | None:
        """Return the new items of `recent`, all of which `request_items` has, or None if there is none."""
        known_items = bundle.data.items
        new_ids = recent.ids["item"].filter(known_items.find_indices(recent.ids["item"]) < 0)[-PLACEHOLDER_COUNT:]
        if not len(new_ids):
            return None
        items = known_items.with_ids(new_ids)
        item_indices = np.arange(len(known_items) + PLACEHOLDER_COUNT, dtype=np.int32)
        item_indices[len(known_items) : len(items)] = request_items.find_indices(items.ids[len(known_items) :])
        item_indices[len(items) :] = -1
        # The dataset owns the copy, so that it outlasts a change of the bundle's rules.
        extended = bundle.data.cached_values.get_or_compute("placeholders", partial(_add_placeholders, bundle))
        return cls(extended, replace(extended.data, items=items), item_indices)


def _add_placeholders(bundle: ModelBundle) -> ModelBundle:
    """Return `bundle` with items that have one event each, as a batch's new items have at least."""
    ids = pa.array([f"\0placeholder {number:02}" for number in range(PLACEHOLDER_COUNT)])
    rows = Rows.from_columns("placeholders", {"user": ids[:1].take([0] * len(ids)), "item": ids})
    return replace(bundle, rules={}).with_recent(rows)
