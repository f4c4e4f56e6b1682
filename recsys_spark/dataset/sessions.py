"""Sessions: a user's events without a long pause, or the lines of one order."""

import numpy as np

from recsys_spark.kernels.block import Array, Block

SESSION_TIMEOUT = 30 * 60  # seconds of inactivity


def find_session_starts(events: Block, times: Array, has_durations: bool) -> Array:
    """Return the index at which each session of `events` starts, and then the entry count.

    `times` ascend within each user. Unless `has_durations`, they are order numbers, and each is one session.
    """
    is_start = np.diff(times, prepend=-np.inf, append=np.inf) > (SESSION_TIMEOUT if has_durations else 0)
    is_start[events.indptr] = True
    return np.flatnonzero(is_start)


def split_into_sessions(events: Block, has_durations: bool) -> Block:
    """Return one row, numbered from 0, for each session. Without timestamps or order ids, each user has one."""
    if "basket" in events.entry_values:
        events = events.sort_entries_by(events.entry_values["basket"])
    times = events.entry_values.get("time", events.entry_values.get("basket", np.zeros(len(events.cols))))
    starts = find_session_starts(events, times, has_durations)
    return Block(np.arange(len(starts) - 1, dtype=np.int32), starts, events.cols, events.entry_values)
