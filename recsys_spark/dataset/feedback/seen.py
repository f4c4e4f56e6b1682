"""The setting `seen`: which items of a history are excluded from its user's list."""

from collections.abc import Callable

import numpy as np

from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.errors import SettingError, suggest_alternative
from recsys_spark.kernels.block import Block


def make_seen_filter(feedback: Feedback, seen: list[str] | str) -> Callable[[Block], Block]:
    """Return a function that keeps the history entries with an event type in `seen`, or with a negative weight.

    Raises:
        SettingError: If `seen` names an unknown event type.
    """
    if seen == "all":
        return lambda histories: histories
    for name in seen:
        if name not in feedback.event_weights:
            known_types = feedback.event_types
            advice = suggest_alternative(name, known_types) if known_types else "The ratings have no event column."
            raise SettingError(f"seen names '{name}', which is not an event type. {advice}", "seen")
    seen_bits = np.uint32(sum(1 << feedback.event_types.index(name) for name in set(seen)))

    def filter_seen(histories: Block) -> Block:
        has_seen_event = histories.entry_values.get("events", np.uint32(0)) & seen_bits > 0
        return histories.filter_entries(has_seen_event | (histories.entry_values["weight"] < 0))

    return filter_seen
