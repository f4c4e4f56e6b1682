"""The weight of an event as model input, and the relevance of a pair as a ranking target."""

import numpy as np

from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.returns import compute_kept_shares
from recsys_spark.kernels.block import Array, Block

LIKE_THRESHOLD = 0.75  # as a share of the rating scale: 4 of 1-5, and 8 of 0-10
MAX_GAIN_BELOW_THRESHOLD = 0.25


def compute_rating_weights(feedback: Feedback, ratings: Array) -> Array:
    """Return w = (0.2 + 0.8·share)² for each rating's share of the scale, or the share itself on a binary scale."""
    if feedback.high == feedback.low:
        return np.ones(len(ratings))
    share = np.nan_to_num((ratings.astype(float) - feedback.low) / (feedback.high - feedback.low), nan=1)
    return share if feedback.is_binary_scale else np.square(0.2 + 0.8 * share)


def compute_event_amounts(feedback: Feedback, events: Block) -> Array:
    """Return each event's count times the weight of its type, or the weight of its rating."""
    values = events.entry_values
    if feedback.kind == "ratings":
        return compute_rating_weights(feedback, values["rating"])
    amounts = values.get("count", np.ones(len(events.cols), np.float32))
    if feedback.has_quantities and "count" in values:  # Units differ, so a purchase counts as 1, less its returns.
        amounts = values["kept"] if "kept" in values else compute_kept_shares(events)
        if len(feedback.event_weights) > 1:
            amounts = np.where(values["count"] == 0, 1, amounts)
    if feedback.kind == "counts" and feedback.event_weights:
        type_weights = np.array([feedback.event_weights[name] for name in feedback.event_types], np.float32)
        for reversal, targets in feedback.reversals.items():
            shares = _compute_unreversed_shares(feedback, events, reversal, targets)
            # A negative quantity of the type `reversal` has already lowered `amounts` by the same share.
            amounts = np.minimum(amounts, shares) if feedback.has_quantities else amounts * shares
        return amounts * type_weights[values["type"]]
    return amounts


def _compute_unreversed_shares(feedback: Feedback, events: Block, reversal: str, targets: list[str]) -> Array:
    """Return the share of each event that remains after events of the type `reversal` cancel those of `targets`."""
    values = events.entry_values
    signs = [-1 if name == reversal else 1 if name in targets else np.nan for name in feedback.event_types]
    quantities = np.array(signs, np.float32)[values["type"]]
    if feedback.has_quantities and "count" in values:
        quantities *= np.where(abs(values["count"]) > 0, abs(values["count"]), 1)
    return compute_kept_shares(events.with_entry_values(**values | {"count": quantities}))


def compute_event_weights(feedback: Feedback, events: Block) -> Array:
    """Return the weight w that each event would give its pair if it were the only one."""
    amounts = compute_event_amounts(feedback, events)
    weights = np.sign(amounts) * np.log2(1 + abs(amounts)) if feedback.kind == "counts" else amounts
    return weights.astype(np.float32)


def compute_gains(feedback: Feedback, pairs: Block) -> Array:
    """Return each pair's graded relevance from 0 to 1, by its rating or by its event type with the highest weight."""
    values = pairs.entry_values
    if feedback.kind == "ratings":
        share = np.nan_to_num((values["rating"] - feedback.low) / ((feedback.high - feedback.low) or np.nan), nan=1)
        partial_gains = 0 if feedback.is_binary_scale else MAX_GAIN_BELOW_THRESHOLD * np.square(share / LIKE_THRESHOLD)
        return np.where(share >= LIKE_THRESHOLD, 1, partial_gains)
    is_positive = values["weight"] > 0
    if len(feedback.event_weights) < 2:
        return is_positive.astype(np.float32)
    type_weights = np.array([feedback.event_weights[name] for name in feedback.event_types])
    relative_weights = type_weights / (type_weights.max() or 1)
    has_type = values["events"][:, None] >> np.arange(len(type_weights), dtype=np.uint32) & 1
    return np.sqrt((has_type * relative_weights).max(1, initial=0)) * is_positive
