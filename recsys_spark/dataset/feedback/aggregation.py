"""Aggregating events into histories, which have one entry for each user-item pair, and the approximate inverse."""

import numpy as np

from recsys_spark.dataset.events import compute_time_decay, select_latest_ratings, sort_by_time
from recsys_spark.dataset.feedback.event_kinds import is_event_kind
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.weighting import compute_event_amounts, compute_rating_weights
from recsys_spark.dataset.timeline import DAY
from recsys_spark.kernels.block import Array, Block, divide_or_zero


def aggregate_events(feedback: Feedback, events: Block) -> Block:
    """Return one entry for each pair of `events`, with its `weight` and any `age`, `rating` and `events` bits."""
    events = events.sort_columns()
    pairs, events_by_pair = events.group_duplicates()
    values: dict[str, Array] = {}
    if feedback.reference_time is not None:
        last_times = events_by_pair.compute_row_maxima(events.entry_values["time"])
        values["age"] = np.maximum(feedback.reference_time - last_times, 0) / DAY
    if feedback.has_ratings:
        values["rating"] = select_latest_ratings(events_by_pair, events.entry_values.get("time"))
    if feedback.kind == "counts":
        values["weight"] = _aggregate_amounts(feedback, events_by_pair, compute_event_amounts(feedback, events))
    else:
        is_explicit = feedback.kind == "ratings"
        weights = compute_rating_weights(feedback, values["rating"]) if is_explicit else np.ones(len(pairs.cols))
        values["weight"] = (
            weights * compute_time_decay(values["age"], feedback.half_life) if feedback.half_life else weights
        )
    values = {name: array.astype(np.float32, copy=False) for name, array in values.items()}
    if feedback.event_weights:
        type_bits = np.uint32(1) << np.arange(len(feedback.event_weights), dtype=np.uint32)
        values["events"] = events_by_pair.reduce_by_row(np.bitwise_or, type_bits[events.entry_values["type"]])
    return Block(pairs.rows, pairs.indptr, pairs.cols, values)


def reconstruct_events(feedback: Feedback, histories: Block) -> Block:
    """Return one event for each pair, of its type with the highest weight, for a dataset that stores no events."""
    pair_values = histories.entry_values
    values = {}
    if feedback.reference_time is not None:
        values["time"] = feedback.reference_time - pair_values["age"].astype(float) * DAY
    if feedback.event_weights:
        values["type"] = np.full(len(histories.cols), -1, np.int8)
        for type_index in np.argsort([feedback.event_weights[name] for name in feedback.event_types]).tolist():
            values["type"][pair_values["events"] >> type_index & 1 > 0] = type_index
    if feedback.has_ratings:
        values["rating"] = pair_values["rating"]
    elif feedback.kind == "counts":
        unit_amounts = compute_event_amounts(feedback, histories.with_entry_values(**values))
        values["count"] = divide_or_zero(np.exp2(abs(pair_values["weight"])) - 1, abs(unit_amounts))
    return sort_by_time(histories.with_entry_values(**values))


def _aggregate_amounts(feedback: Feedback, events_by_pair: Block, amounts: Array) -> Array:
    """Return each pair's weight. A negative event outweighs all others, unless a purchase follows it."""
    weights = _sum_logarithmically(feedback, events_by_pair, np.maximum(amounts, 0))
    if not (amounts < 0).any():
        return weights
    negative_amounts = np.maximum(-amounts, 0) * ~_is_before_purchase(feedback, events_by_pair, amounts)
    negative_weights = _sum_logarithmically(feedback, events_by_pair, negative_amounts)
    return np.where(negative_weights > 0, -negative_weights, weights)


def _is_before_purchase(feedback: Feedback, events_by_pair: Block, amounts: Array) -> Array:
    """Return whether each event is earlier than the last purchase of its pair. Without timestamps, none is."""
    values = events_by_pair.entry_values
    if "time" not in values or not feedback.event_weights:
        return np.zeros(len(amounts), bool)
    is_purchase_type = np.array([is_event_kind(name, "purchase") for name in feedback.event_types])
    is_purchase = is_purchase_type[values["type"]] & (amounts > 0)
    last_purchase_times = events_by_pair.compute_row_maxima(np.where(is_purchase, values["time"], -np.inf))
    return values["time"] < events_by_pair.repeat_per_entry(last_purchase_times)


def _sum_logarithmically(feedback: Feedback, events_by_pair: Block, amounts: Array) -> Array:
    """Return log₂(1 + Σ amounts) for each pair.

    With time decay, events are added from the latest back, and each increment decays by its own event's age. So a new
    view does not refresh an old purchase, and an additional event never lowers the weight.
    """
    if not feedback.half_life:
        return np.log2(1 + events_by_pair.sum_by_row(amounts))
    ages = np.maximum(feedback.reference_time - events_by_pair.entry_values["time"], 0) / DAY
    order = np.lexsort((ages, events_by_pair.entry_row_indices))
    running_sums = np.concatenate([[0], np.cumsum(amounts[order], dtype=float)])
    newer_sums = running_sums[:-1] - events_by_pair.repeat_per_entry(running_sums[events_by_pair.indptr[:-1]])
    increments = np.log2(1 + amounts[order] / (1 + newer_sums))
    return events_by_pair.sum_by_row(increments * compute_time_decay(ages[order], feedback.half_life))
