"""A batch of users to score, with their histories."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import sort_by_time
from recsys_spark.dataset.feedback.aggregation import aggregate_events, reconstruct_events
from recsys_spark.dataset.feedback.encoding import make_event_encoder
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Array, Block


@dataclass(frozen=True, eq=False)
class UserBatch(Cacheable):
    """Users with stored or supplied histories. Row r of each block belongs to the id at index r of `ids`."""

    data: Dataset
    ids: Index
    user_indices: Array  # each user's row in the training data, or -1
    histories: Blocks[Block]
    event_overrides: Blocks[Block] | None = None  # events that replace the stored ones, so stored profiles do not apply
    may_repeat: bool = True  # whether the items of a history will be scored too
    reference_time: Array | float | None = None  # the serving time, for all users or each; by default the log's end
    attribute_overrides: Array | None = None  # attributes that replace the stored ones

    @classmethod
    def from_dataset(cls, data: Dataset) -> UserBatch:
        """Return all users of `data`, with their stored histories."""
        return cls(data, data.users, np.arange(len(data.users), dtype=np.int32), data.histories)

    @classmethod
    def from_ids(cls, data: Dataset, ids: Index, extra_entry_counts: Array | int = 0) -> UserBatch:
        """Return the users `ids` with their stored histories. An unknown user has an empty history.

        The layout reserves room for `extra_entry_counts` more entries per user.
        """
        user_indices = data.users.find_indices(ids.ids)
        entry_counts = np.where(user_indices >= 0, data.user_entry_counts[user_indices], 0)
        layout = data.partitioning.create_layout(entry_counts + extra_entry_counts)
        return cls(data, ids, user_indices, data.histories.gather_rows(user_indices, layout).cache())

    @classmethod
    def from_rows(cls, data: Dataset, ids: Index, rows: Rows, extra_entry_counts: Array | int = 0) -> UserBatch:
        """Return the users `ids` with histories from `rows` only. `extra_entry_counts` is as in `from_ids`."""
        layout = data.partitioning.create_layout(rows.count_rows_by_id("user", ids) + extra_entry_counts)
        events = rows.pack_blocks(data.engine, ids, data.items, layout, make_event_encoder(data.feedback, rows))
        return cls.from_events(data, ids, data.users.find_indices(ids.ids), events.map(sort_by_time))

    @classmethod
    def from_events(cls, data: Dataset, ids: Index, user_indices: Array, events: Blocks[Block]) -> UserBatch:
        """Return the users `ids`, whose training rows are `user_indices`, with histories aggregated from `events`."""
        return cls(data, ids, user_indices, events.map(partial(aggregate_events, data.feedback)).cache(), events)

    def with_recent(self, rows: Rows) -> UserBatch:
        """Return the batch with the new events of `rows` added to its histories."""
        events = self.get_events().map(_merge_events, self.pack_new_events(rows)).cache()
        batch = UserBatch.from_events(self.data, self.ids, self.user_indices, events)
        return replace(batch, reference_time=self.data.serving_time)

    def pack_new_events(self, rows: Rows) -> Blocks[Block]:
        """Return these users' events in `rows`, except those already held with the same item, time and type."""
        data = self.data
        events = rows.pack_blocks(
            data.engine, self.ids, data.items, self.layout, make_event_encoder(data.feedback, rows)
        )
        if data.feedback.has_timestamps and "timestamp" in rows.columns:
            return events.map(_drop_known_events, self.get_events())
        return events

    @cached
    def get_attributes(self) -> Array | None:
        """Return one row of attributes for each user: the overrides, else the stored ones, else None."""
        stored = self.data.user_attributes
        if stored and self.attribute_overrides is None:
            return stored.get_rows(self.user_indices)
        return self.attribute_overrides

    @property
    def has_new_histories(self) -> bool:
        return self.event_overrides is not None

    @property
    def layout(self) -> Layout:
        return self.histories.layout

    @property
    @cached
    def is_all_users(self) -> bool:
        """Whether these are all training users, in the training order and layout."""
        has_training_layout = self.layout == self.data.histories.layout
        return has_training_layout and np.array_equal(self.user_indices, np.arange(len(self.user_indices)))

    def is_stored_state_of(self, data: Dataset) -> bool:
        """Return whether these are all users of `data`, with nothing overridden."""
        overrides = (self.event_overrides, self.reference_time, self.attribute_overrides)
        return self.data is data and self.histories is data.histories and all(value is None for value in overrides)

    @cached
    def get_events(self) -> Blocks[Block]:
        """Return the events with the row value `now`: the reference time, or the user's last event time if later."""
        now = (self.data.feedback.reference_time or 0.0) if self.reference_time is None else self.reference_time

        def add_reference_times(events: Block) -> Block:
            reference_times = now[events.rows] if isinstance(now, np.ndarray) else np.full(len(events), now)
            if "time" in events.entry_values:
                last_times = events.compute_row_maxima(events.entry_values["time"])
                reference_times = np.where(events.lengths > 0, np.maximum(reference_times, last_times), reference_times)
            return events.with_row_values(now=reference_times)

        return (self.event_overrides or self._get_stored_events()).map(add_reference_times)

    def _get_stored_events(self) -> Blocks[Block]:
        if self.data.events:
            return self.gather_stored_rows(self.data.events)
        return self.get_stored_histories().map(partial(reconstruct_events, self.data.feedback))

    @cached
    def get_stored_histories(self) -> Blocks[Block]:
        """Return these users' histories in the training data."""
        return self.gather_stored_rows(self.data.histories) if self.has_new_histories else self.histories

    @cached
    def find_connected_users(self) -> Blocks[Array]:
        """Return whether each user shares an item with another user. Collaborative filtering needs that."""
        item_counts = self.data.stats.item_counts
        is_stored_user = self.user_indices >= 0

        def has_shared_item(histories: Block, stored_histories: Block | None = None) -> Array:
            if stored_histories is None:
                is_stored_pair = histories.repeat_per_entry(is_stored_user[histories.rows])
            else:
                is_stored_pair = stored_histories.contains_entries(histories)
            return histories.sum_by_row(item_counts[histories.cols] > is_stored_pair) > 0

        if self.has_new_histories:
            return self.histories.map(has_shared_item, self.get_stored_histories())
        return self.histories.map(has_shared_item)

    def gather_stored_rows(self, stored: Blocks[Block]) -> Blocks[Block]:
        """Return these users' rows of `stored`, which has one row for each training user."""
        return stored if self.is_all_users else stored.gather_rows(self.user_indices, self.layout)


def _drop_known_events(added: Block, known: Block) -> Block:
    """Return the `added` events that match no `known` event in user, item, time and type."""
    merged = _merge_events(
        known.with_entry_values(**known.entry_values, new=np.zeros_like(known.cols)),
        added.with_entry_values(**added.entry_values, new=np.ones_like(added.cols)),
    )
    values = merged.entry_values
    keys = (merged.entry_row_indices, merged.cols, values["time"], values.get("type", merged.cols))
    is_group_start = np.any([np.diff(key, prepend=np.nan) != 0 for key in keys], axis=0)
    # Known events sort first in a group of equal events, so a group is new if its first event is.
    is_in_new_group = values["new"][is_group_start][np.cumsum(is_group_start) - 1] > 0
    added_values = {name: values[name] for name in added.entry_values}
    return merged.with_entry_values(**added_values).filter_entries(is_in_new_group)


def _merge_events(first: Block, second: Block) -> Block:
    """Return the events of both blocks, sorted by time, item and type. On ties, those of `first` come first.

    A value that one block lacks is filled with 1, except `time`, which is dropped.
    """
    both_have_times = "time" in first.entry_values and "time" in second.entry_values
    names = [name for name in first.entry_values | second.entry_values if name != "time" or both_have_times]

    def fill_missing_values(events: Block) -> Block:
        return events.with_entry_values(
            **{name: events.entry_values.get(name, np.ones(len(events.cols), np.float32)) for name in names}
        )

    merged = Block.merge_entries(first.rows, [fill_missing_values(first), fill_missing_values(second)])
    if "type" in names:
        merged = merged.sort_entries_by(merged.entry_values["type"])
    return sort_by_time(merged.sort_columns())
