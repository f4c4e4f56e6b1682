"""Building a dataset from input tables, and extending a trained one with new items and events."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark import run_log
from recsys_spark.dataset.attributes import Attributes, AttributeTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import sort_by_time
from recsys_spark.dataset.feedback.aggregation import aggregate_events
from recsys_spark.dataset.feedback.encoding import make_event_encoder
from recsys_spark.dataset.feedback.inference import infer_feedback
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.feedback.wording import describe_event_weights, describe_feedback
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.items import ItemFeatures, ItemTable
from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.returns import compute_kept_shares
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.statistics import Statistics, pad_with_zeros
from recsys_spark.dataset.timeline import DAY, Timeline
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.settings import Settings

RATE_WINDOW = 60 * DAY  # the end of the training log, whose row rate recent rows are compared with


class RecentEvents(NamedTuple):
    """Events that are not in the training data."""

    user_events: Blocks[Block] | None
    guest_events: Blocks[Block] | None
    reference_time: float


def build_dataset(
    settings: Settings,
    partitioning: Partitioning,
    rows: Rows,
    item_table: ItemTable | None,
    user_table: AttributeTable | None = None,
) -> Dataset:
    """Return the dataset of the interactions in `rows`, and log its size.

    Ids that occur only in `item_table` or `user_table` are indexed too, with empty histories.

    Raises:
        DataError: If a table shares no id with `rows`, or `rows` has values that the feedback cannot have.
        SettingError: If a setting needs a column or an event type that `rows` lacks.
    """
    feedback = infer_feedback(rows, settings)
    engine = partitioning.engine
    make_seen_filter(feedback, settings.seen)  # Reject unknown event types before any expensive work.
    users = Index.from_ids(rows.ids["user"])
    items = Index.from_ids(rows.ids["item"])
    if item_table:
        item_table.rows.require_overlap("item", items, settings)
        items = Index.from_ids(items.with_ids(item_table.rows.ids["item"]).ids)

    user_attributes = None
    if user_table:
        _require_shared_users(user_table, users)
        users = Index.from_ids(users.with_ids(user_table.ids).ids)
        user_attributes = Attributes.from_table(user_table, users)

    with run_log.log_stage("Pack blocks"):
        user_entry_counts = rows.count_rows_by_id("user", users)
        user_layout = partitioning.create_layout(user_entry_counts)
        packed_events = rows.pack_blocks(engine, users, items, user_layout, make_event_encoder(feedback, rows))
        histories = packed_events.map(partial(aggregate_events, feedback)).cache()
        stats = Statistics.from_histories(histories, len(items), feedback.has_ratings)
        repeat_count = int(user_entry_counts.sum()) - stats.pair_count
        needs_events = feedback.has_timestamps or (repeat_count and feedback.kind == "counts") or rows.has_baskets
        events = packed_events.map(sort_by_time).cache() if needs_events else None

        guest_events = _pack_guest_events(rows, feedback, partitioning, items) if rows.guest_row_count else None
        if guest_events:
            stats = _add_popularity(stats, _sum_item_weights(guest_events, feedback, len(items)))

        item_entry_counts = stats.item_counts
        item_features = ItemFeatures()
        if item_table:
            item_entry_counts = item_entry_counts + item_table.estimate_entry_counts(items)
            item_layout = partitioning.create_layout(item_entry_counts, "items")
            item_features = ItemFeatures.from_table(engine, item_table, items, item_layout)
    data = Dataset(
        settings=settings,
        partitioning=partitioning,
        users=users,
        items=items,
        feedback=feedback,
        events=events,
        histories=histories,
        stats=stats,
        item_features=item_features,
        user_entry_counts=user_entry_counts,
        item_entry_counts=item_entry_counts,
        user_attributes=user_attributes,
        input_format=rows.input_format,
        guest_events=guest_events,
    )
    if repeat_count and feedback.has_ratings:  # The timestamps decide which rating of a pair is the latest.
        rows.require_unambiguous_timestamps()
    _log_summary(data, rows, repeat_count)
    return data


def add_item_table(data: Dataset, table: ItemTable) -> Dataset:
    """Return the trained `data` with the new items and the updated features of `table`."""
    items = data.items.with_ids(table.rows.ids["item"])
    entry_counts = pad_with_zeros(data.item_entry_counts, len(items)) + table.estimate_entry_counts(items)
    layout = data.partitioning.create_layout(entry_counts, "items")
    features = data.item_features.with_table(data.engine, table, items, layout)
    stats = data.stats.pad_items(len(items))
    return replace(data, items=items, stats=stats, item_entry_counts=entry_counts, item_features=features)


def add_recent_events(data: Dataset, rows: Rows) -> tuple[Dataset, RecentEvents]:
    """Add the items of `rows` to the trained `data`, and count their new events toward popularity.

    Returns:
        The extended dataset, whose histories are unchanged, and the events of `rows` that it did not hold.
    """
    feedback = data.feedback
    items = data.items.with_ids(rows.ids["item"])
    item_count = len(items)
    if item_count > len(data.items):
        entry_counts = pad_with_zeros(data.item_entry_counts, item_count)
        features = data.item_features.pad_items(data.partitioning.create_layout(entry_counts, "items"))
        stats = data.stats.pad_items(item_count)
        data = replace(data, items=items, stats=stats, item_entry_counts=entry_counts, item_features=features)

    guest_events = None
    if rows.guest_row_count:
        guest_events = _pack_guest_events(rows, feedback, data.partitioning, items)
        trained_until = feedback.reference_time if "timestamp" in rows.columns else None
        if trained_until:
            guest_events = guest_events.map(
                lambda events: events.filter_entries(events.entry_values["time"] > trained_until)
            )
    user_events = None
    if len(rows.ids["user"]):
        user_events = UserBatch.from_ids(data, Index.from_ids(rows.ids["user"])).pack_new_events(rows).cache()

    added_weights = sum(
        _sum_item_weights(events, feedback, item_count) for events in (user_events, guest_events) if events
    )
    reference_time = _advance_reference_time(data, rows.stats.timeline)
    data = replace(data, stats=_add_popularity(data.stats, added_weights), serving_time=reference_time)
    return data, RecentEvents(user_events, guest_events, reference_time)


def _require_shared_users(user_table: AttributeTable, users: Index) -> None:
    if (users.find_indices(user_table.ids) < 0).all():
        raise DataError(
            f"{user_table.name} shares no user with the ratings: it has ids such as {user_table.ids[0].as_py()!r}, "
            f"and they have {users.ids[0].as_py()!r}. Check the spelling and user_column.",
            user_table.name,
        )


def _sum_item_weights(events: Blocks[Block], feedback: Feedback, item_count: int) -> Array:
    """Return each item's summed weight over the pairs of `events`."""
    histories = events.map(partial(aggregate_events, feedback))
    return histories.reduce(lambda block: block.sum_by_column(item_count, block.entry_values["weight"]))


def _add_popularity(stats: Statistics, item_weights: Array | int) -> Statistics:
    return replace(stats, popularity=np.maximum(stats.popularity + item_weights, 0).astype(np.float32))


def _advance_reference_time(data: Dataset, recent: Timeline) -> float:
    """Return the reference time of the stored and the `recent` events together. It is 0 without timestamps."""
    if data.feedback.reference_time is None or recent.last_valid_time <= data.feedback.reference_time:
        return data.feedback.reference_time or 0.0
    start = data.feedback.reference_time - RATE_WINDOW
    stored = data.get_events().reduce(
        lambda events: Timeline.from_timestamps(events.entry_values["time"][events.entry_values["time"] > start])
    )
    return max(data.feedback.reference_time, (stored + recent).reference_time)


def _pack_guest_events(rows: Rows, feedback: Feedback, partitioning: Partitioning, items: Index) -> Blocks[Block]:
    """Return the rows without a user id as blocks with one row for each event."""
    encode_events = make_event_encoder(feedback, rows)

    def split_into_single_events(entries: Block) -> Block:
        events = encode_events(entries)
        if feedback.has_quantities and "count" in events.entry_values:
            # Match returns before the split: a guest's return cancels the purchases of any guest.
            events = events.with_entry_values(**events.entry_values, kept=compute_kept_shares(events))
        entry_indices = np.arange(len(entries.cols))
        return events.extract_ranges(entry_indices, entry_indices + 1)

    layout = partitioning.create_layout(rows.count_rows_by_id("item", items), "items")
    no_users = Index(pa.array([], pa.string()))
    engine = partitioning.engine
    return rows.pack_blocks(engine, no_users, items, layout, split_into_single_events, includes_guests=True).cache()


def _log_summary(data: Dataset, rows: Rows, repeat_count: int) -> None:
    if rows.timestamp_ambiguity:
        run_log.log.warning("The timestamps are ignored. %s", rows.timestamp_ambiguity)
    facts = {"feedback": describe_feedback(data.feedback), "pairs": data.pair_count, "repeats_merged": repeat_count}
    run_log.record_fact("data", "ratings", facts | {"blocks": len(data.histories.layout), "engine": data.engine.name})
    run_log.log.info("Columns: %s", ", ".join(f"{role} = {name}" for role, name in rows.columns.items()))
    run_log.log.info(
        f"{len(data.users):,} users, {len(data.items):,} items, {data.pair_count:,} pairs "
        f"({repeat_count:,} repeated rows merged); feedback: {describe_feedback(data.feedback)}"
    )
    if len(data.feedback.event_weights) > 1:
        run_log.record_fact("data", "event_weights", data.feedback.event_weights)
        run_log.log.info("Event weights: %s", describe_event_weights(data.feedback))
