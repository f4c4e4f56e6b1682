"""The setting `seen=auto`: which event types hide an item, decided by how often users repeat them."""

from typing import Literal

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.feedback.encoding import make_event_encoder
from recsys_spark.dataset.feedback.event_kinds import find_event_kind
from recsys_spark.dataset.feedback.inference import infer_feedback
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY
from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.settings import Settings

Seen = Literal["all"] | list[str]

SAMPLE_ROWS = 1_000_000
# Users often repeat a type if both shares are reached. The first is of the visits after each user's first day, and
# the second of all visits, which guards against a few users who retry an order.
MIN_LATER_REPEAT_SHARE = 0.1
MIN_OVERALL_REPEAT_SHARE = 0.02
MIN_REPEATS = 3


def choose_seen(rows: Rows, settings: Settings, previous: Seen | None = None) -> Seen:
    """Return the value of `seen` that suits the interactions `rows`, and log it.

    Ratings hide their items. Browsing, such as a view, does not if the log also has a stronger type. Any other type
    hides an item unless users often repeat it. A `previous` decision is kept if the log still has its types.
    """
    feedback = infer_feedback(rows, settings)
    if previous == "all" or (previous is not None and set(previous) <= set(feedback.event_types)):
        seen, reason = previous, "as in the published run"
    elif feedback.kind == "ratings":
        seen, reason = "all", "the feedback is ratings"
    else:
        seen, reason = _choose_by_repeats(feedback, _sample_events(rows, feedback, settings.seed), rows)
    effect = "lists have only new items" if seen == "all" else "lists can have items from the user's history"
    value = seen if seen == "all" else f"[{', '.join(seen)}]"
    run_log.log.info("seen = %s: %s (%s)", value, effect, reason)
    return seen


def _choose_by_repeats(feedback: Feedback, events: Block, rows: Rows) -> tuple[Seen, str]:
    """Return the decision for `events`, and its reason."""
    period = DAY if rows.input_format.time_format.has_durations else 0
    positive_types = [name for name in feedback.event_types if feedback.event_weights[name] > 0]
    strong_types = [name for name in positive_types if not ((kind := find_event_kind(name)) and kind.is_browsing)]
    if len(feedback.event_types) < 2 or not strong_types:
        is_repeated, share = _measure_repeats(events, period)
        return [] if is_repeated else "all", f"{share:.0%} of the later interactions are repeats"
    measures = {
        name: _measure_repeats(events.filter_entries(events.entry_values["type"] == type_index), period)
        for type_index, name in enumerate(feedback.event_types)
        if name in strong_types
    }
    seen = [name for name, (is_repeated, _) in measures.items() if not is_repeated]
    reason = "share of repeats: " + ", ".join(f"{name} {share:.0%}" for name, (_, share) in measures.items())
    return "all" if seen == positive_types else seen, reason


def _sample_events(rows: Rows, feedback: Feedback, seed: int) -> Block:
    """Return the events of a sample of users with about `SAMPLE_ROWS` rows, without returns."""
    user_ids = Index.from_ids(rows.ids["user"]).ids
    draws = hash_uniform(seed, np.arange(len(user_ids)), RandomStream.REPEAT_SAMPLE)
    users = Index(user_ids.filter(draws <= max(SAMPLE_ROWS / rows.stats.row_count, draws.min(initial=1))))
    items = Index.from_ids(rows.ids["item"])
    encode_events = make_event_encoder(feedback, rows)
    events = rows.pack_blocks(rows.chunks.engine, users, items, Layout((0, len(users)), 1), encode_events).collect()
    return events.filter_entries(~(events.entry_values.get("count", np.ones(len(events.cols))) < 0))


def _measure_repeats(events: Block, period: float) -> tuple[bool, float]:
    """Return whether users often repeat `events`, and the share of repeats among their later visits.

    A visit is a pair's events within one `period` of seconds, or at one time if that is 0. Without times, it is a row.
    """
    pair_count = len(events.group_duplicates()[0].cols)
    visit_count = later_count = len(events.cols)
    if "time" in events.entry_values and visit_count:
        times: Array = events.entry_values["time"] // period if period else events.entry_values["time"]
        order = np.lexsort((times, events.cols, events.entry_row_indices))
        keys = (events.entry_row_indices[order], events.cols[order], times[order])
        is_visit = np.any([np.diff(key, prepend=np.nan) != 0 for key in keys], axis=0)
        is_later = times > events.repeat_per_entry(-events.compute_row_maxima(-times))
        visit_count = int(is_visit.sum())
        later_count = int((is_visit & is_later[order]).sum())
    repeat_count = visit_count - pair_count
    min_count = max(MIN_LATER_REPEAT_SHARE * later_count, MIN_OVERALL_REPEAT_SHARE * visit_count, MIN_REPEATS)
    return repeat_count >= min_count, repeat_count / max(later_count, 1)
