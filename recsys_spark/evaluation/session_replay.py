"""The examples of the split `sessions`: each test session is replayed up to one step, whose item is the target."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.chunks import Chunk
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.sessions import find_session_starts
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.errors import DataError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform

MAX_HISTORY_EVENTS = 500  # the latest before a step


class SessionExamples(NamedTuple):
    """Tables whose users are the examples, numbered from 0."""

    targets: Rows
    history: Rows  # the visitor's events before the step, earlier sessions included
    current_items: Rows  # the item of the event before the step, whose page would show the list
    visitor_ids: pa.Array  # the user id of each example


def replay_sessions(grouped: UserRows, start_time: float, end_time: float, seed: int) -> SessionExamples:
    """Return one example for each session that moves to another item between `start_time` and `end_time`.

    Raises:
        DataError: If there is no such session.
    """
    source = grouped.source
    user_count = len(grouped.users)

    def find_steps(block: Block) -> tuple[Block, Array]:
        events = block.slice_row_range(0, user_count)
        events = events.sort_entries_by(events.entry_values["timestamp"])
        return events, _choose_steps(events, start_time, end_time, seed)

    steps_by_block = grouped.blocks.map(find_steps).cache()
    user_indices = np.concatenate(steps_by_block.map(lambda pair: _find_users(*pair)).collect_values())
    if not len(user_indices):
        raise DataError(
            f"{source.name} has no session in the test period that moves from one item to another. Use another "
            f"{format_flag('split')}.",
            source.name,
        )
    to_chunk = grouped.make_chunk_converter()

    def extract_rows(part: str) -> Rows:
        def convert_block(pair: tuple[Block, Array]) -> Chunk:
            events, steps = pair
            ranges = events.extract_ranges(*_find_range(part, events, steps))
            first_example = user_indices.searchsorted(_find_users(events, steps)[:1]).sum()
            return to_chunk(ranges, pa.array(ranges.repeat_per_entry(ranges.rows + first_example), pa.int64()))

        return grouped.to_rows(steps_by_block.map(convert_block))

    visitor_ids = grouped.users.take_ids(user_indices)
    return SessionExamples(extract_rows("targets"), extract_rows("history"), extract_rows("current"), visitor_ids)


def _choose_steps(events: Block, start_time: float, end_time: float, seed: int) -> Array:
    """Return the ascending index of one random event of each session that follows an event of another item."""
    times = events.entry_values["timestamp"]
    session_starts = find_session_starts(events, times, has_durations=True)
    is_step = (np.diff(times, prepend=np.inf) > 0) & (np.diff(events.cols, prepend=-1) != 0)
    is_step[session_starts[:-1]] = False
    steps = np.flatnonzero(is_step & (times >= start_time) & (times <= end_time))
    sessions = session_starts.searchsorted(steps)
    draws = hash_uniform(seed, _find_users(events, steps), times[steps].view(np.uint64), RandomStream.TEST_ROWS)
    order = np.lexsort((draws, sessions))
    return steps[order[np.diff(sessions[order], prepend=-1) != 0]]


def _find_users(events: Block, entries: Array) -> Array:
    return events.rows[events.entry_row_indices[entries]]


def _find_range(part: str, events: Block, steps: Array) -> tuple[Array, Array]:
    """Return the start and stop of the entries of `part` for each of `steps`. Events at one time are all targets."""
    if part == "current":
        return steps - 1, steps
    if part == "history":
        return np.maximum(events.indptr[events.entry_row_indices[steps]], steps - MAX_HISTORY_EVENTS), steps
    boundaries = find_session_starts(events, events.entry_values["timestamp"], has_durations=False)
    return steps, boundaries[boundaries.searchsorted(steps, "right")]
