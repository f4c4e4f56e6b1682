"""Feedback in words, for logs, error messages and explanations."""

from recsys_spark.dataset.feedback.event_kinds import find_event_kind
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.kernels.block import Block

# More precise than the verb of the event's kind.
PAST_PARTICIPLES = {name: f"{name.rstrip('e')}ed" for name in ("bookmark", "follow", "watch", "share", "save")}


def describe_feedback(feedback: Feedback) -> str:
    """Return a phrase such as "ratings from 1 to 5" or "weighted events"."""
    scale = f"ratings from {feedback.low:g} to {feedback.high:g}"
    if feedback.kind == "ratings":
        return scale
    kind = "weighted events" if len(feedback.event_weights) > 1 else feedback.setting_value
    return f"{kind}, with {scale}" if feedback.has_ratings else kind


def describe_event_weights(feedback: Feedback) -> str:
    """Return a phrase such as "purchase = 10, view = 1, refund = 0 (cancels purchase)"."""
    notes = {name: f" (cancels {', '.join(targets)})" for name, targets in feedback.reversals.items() if targets}
    weights = sorted(feedback.event_weights.items(), key=lambda entry: (-entry[1], entry[0]))
    return ", ".join(f"{name} = {weight:g}{notes.get(name, '')}" for name, weight in weights)


def get_event_verb(feedback: Feedback, event_type: str | None = None) -> str:
    """Return the past participle for `event_type`, such as "bought". By default, return one for any event."""
    if not event_type and len(feedback.event_weights) == 1:
        event_type = feedback.event_types[0]
    if event_type:
        kind = find_event_kind(event_type)
        return PAST_PARTICIPLES.get(event_type, kind.verb if kind else f"'{event_type}'")
    if feedback.kind == "ratings":
        return "rated"
    if feedback.event_weights:
        return "visited"
    return "bought" if feedback.has_quantities else "chosen"


def list_event_types(feedback: Feedback, histories: Block, entry: int) -> list[str]:
    """Return the event types of the pair at the index `entry` of `histories`, by descending weight."""
    bits = int(histories.entry_values["events"][entry]) if feedback.event_weights else 0
    event_types = [name for index, name in enumerate(feedback.event_types) if bits >> index & 1]
    return sorted(event_types, key=lambda name: -feedback.event_weights[name])


def get_pair_verb(feedback: Feedback, histories: Block, entry: int) -> str:
    """Return the past participle for the strongest event, or for the dislike, of a pair of `histories`."""
    event_types = list_event_types(feedback, histories, entry) or [""]
    return get_event_verb(feedback, event_types[-1 if histories.entry_values["weight"][entry] < 0 else 0])
