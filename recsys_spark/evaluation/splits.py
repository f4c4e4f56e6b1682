"""Splitting of a table's rows into a training set and a test set, before repeated rows are merged.

The assignment of a row is a hash of the seed and its values, so a retried task cannot put it in both sets.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import MAX_EPOCH_SECONDS
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.errors import DataError, SettingError, format_flag, suggest_alternative
from recsys_spark.evaluation.session_replay import replay_sessions
from recsys_spark.ingest.parsing.dates import convert_datetime
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.serving.request import Request
from recsys_spark.settings import Settings

CUT_SAMPLE_ROWS = 1_000_000  # from which the time of the cut is estimated
SPLIT_KINDS = ("time", "random", "last", "sessions", "new-items", "new-users")


@dataclass(frozen=True)
class TrainTestSplit:
    """The training set and test set of one fold."""

    training: Rows
    test: Rows
    history: Rows | None = None  # the input histories of cold start users, or of replayed sessions
    candidates: Rows | None = None  # the cold start items
    exclude: Rows | None = None  # as `SessionExamples.current_items`
    visitor_ids: pa.Array | None = None  # as in `SessionExamples`

    def create_request(self, bundle: ModelBundle, user: Index | None = None, **inputs: Rows | None) -> Request:
        """Return a request for the test users, or for one `user`. The split's own tables replace those of `inputs`."""
        split_inputs = {"history": self.history, "candidates": self.candidates, "exclude": self.exclude}
        tables = {purpose: rows for layer in (inputs, split_inputs) for purpose, rows in layer.items() if rows}
        settings = bundle.settings.model_copy(update={"allow_unmatched": True})
        return replace(Request.create(bundle, settings, tables, user), stored_user_ids=self.visitor_ids)


def check_split_kind(kind: str | None, folds: int | None) -> None:
    """Raise SettingError if `kind` is unknown, or if `folds` is out of range or does not apply to `kind`."""
    if kind not in (None, *SPLIT_KINDS):
        raise SettingError(f"Unknown split '{kind}'. {suggest_alternative(kind, SPLIT_KINDS)}", "split")
    if folds is not None and (not 2 <= folds <= 100 or kind in ("time", "last", "sessions")):
        raise SettingError(
            f"{format_flag('folds')} must be between 2 and 100, and requires the split random, new-items or new-users.",
            "folds",
        )


def get_default_kind(rows: Rows, folds: int | None) -> str:
    """Return "time" for timestamps, "last" for order numbers, and "random" for neither or with `folds`."""
    if "timestamp" not in rows.columns or folds:
        return "random"
    return "time" if rows.input_format.time_format.has_durations else "last"


def generate_splits(
    rows: Rows,
    kind: str,
    folds: int | None,
    settings: Settings,
    salt: int = 0,
    cut: datetime | None = None,
    visitors: Rows | None = None,
) -> Iterator[TrainTestSplit]:
    """Yield the training set and test set of each fold.

    Args:
        rows: The interactions to split.
        kind: One of SPLIT_KINDS.
        folds: The number of cross-validation folds, or None for a single split.
        settings: The source of `test_share`, `last_k`, `seed` and `seen`.
        salt: A different value gives an independent split, for splitting a training set again.
        cut: The start time of the test set, which overrides `test_share`.
        visitors: `rows` with ids for guests, whose sessions are replayed instead.

    Raises:
        DataError: If a time split has no timestamp column, or a resulting set is empty.
    """
    time_format = rows.input_format.time_format
    is_by_time = kind in ("time", "sessions")
    lacks_dates = (cut and not time_format.has_dates) or (kind == "sessions" and not time_format.has_durations)
    if is_by_time and ("timestamp" not in rows.columns or lacks_dates):
        raise DataError(
            f"{rows.name} has no timestamp column to split by. Use {format_flag('split', 'random')}, or set "
            "timestamp_column.",
            rows.name,
        )
    if is_by_time or kind == "last":
        rows.require_unambiguous_timestamps()
    grouped = UserRows.from_rows(rows, settings.memory_budget)
    end_time = rows.stats.timeline.last_valid_time
    splitter = RowSplitter(
        kind, settings, settings.seed + salt, len(grouped.users), time_format.has_durations, folds, end_time
    )
    if is_by_time:
        start_time = convert_datetime(cut, time_format.time_zone) if cut else _find_cut_time(grouped, settings)
        splitter = replace(splitter, start_time=start_time)

    def select_subset(name: str, is_selected: Callable[[Block], Array]) -> Rows:
        subset = grouped.select_rows(is_selected)
        if not subset.stats.row_count:
            raise DataError(
                f"{rows.name}: the {kind} split leaves no {name} rows. Use more data, or another "
                f"{format_flag('split')}, {format_flag('cut')} or test_share.",
                rows.name,
            )
        return subset

    if kind == "sessions":
        replayed = UserRows.from_rows(visitors, settings.memory_budget) if visitors else grouped
        examples = replay_sessions(replayed, splitter.start_time, end_time, splitter.seed)
        training = select_subset("training", partial(splitter.is_in_set, "training", 0))
        yield TrainTestSplit(
            training, examples.targets, examples.history, None, examples.current_items, examples.visitor_ids
        )
        return
    for fold in range(folds or 1):
        training, test = (select_subset(name, partial(splitter.is_in_set, name, fold)) for name in ("training", "test"))
        if kind == "new-users":
            yield TrainTestSplit(
                training, test, history=select_subset("history", partial(splitter.is_in_set, "history", fold))
            )
        elif kind == "new-items":
            yield TrainTestSplit(training, test, candidates=Rows.from_columns(rows.name, {"item": test.ids["item"]}))
        else:
            yield TrainTestSplit(training, test)


@dataclass(frozen=True)
class RowSplitter:
    """Assigns the entries of the blocks of `UserRows` to the sets of a split."""

    kind: str
    settings: Settings
    seed: int
    user_count: int  # Later block rows hold guests.
    has_durations: bool  # False if the timestamps are order numbers
    fold_count: int | None
    end_time: float  # A later timestamp is a placeholder, and its row is never held out as recent.
    start_time: float = math.inf  # of the test set of a split by time

    def is_in_set(self, name: str, fold: int, block: Block) -> Array:
        """Return whether each entry of `block` is in the set `name` of `fold`: "training", "test" or "history"."""
        is_held_out = self._is_held_out(block, fold)
        if name == "training":
            return ~is_held_out
        if self.kind != "new-users":
            return is_held_out
        is_history = self._draw_per_unit(block, RandomStream.HISTORY_ROWS) < 0.5
        return is_held_out & (is_history == (name == "history"))

    def _is_held_out(self, block: Block, fold: int) -> Array:
        if self.kind in ("time", "sessions"):
            times = block.entry_values["timestamp"]
            return (times >= self.start_time) & (times <= self.end_time)
        users = block.repeat_per_entry(block.rows)
        if self.kind == "last":
            return self._is_in_last_units(block) & (users < self.user_count)
        if self.kind == "random":
            draws = self._draw_per_unit(block, RandomStream.TEST_ROWS)
        else:
            draws = hash_uniform(self.seed, block.cols if self.kind == "new-items" else users, RandomStream.TEST_ROWS)
        is_drawn = np.floor(draws * self.fold_count) == fold if self.fold_count else draws < self.settings.test_share
        return is_drawn if self.kind == "new-items" else is_drawn & (users < self.user_count)

    def _is_in_last_units(self, block: Block) -> Array:
        """Return whether each entry is in one of the `last_k` latest units of a user who has more than that."""
        draws = self._draw_per_unit(block, RandomStream.TEST_ROWS)
        times = block.entry_values.get("timestamp", np.zeros(len(draws)))
        times = np.where(times <= self.end_time, times, -MAX_EPOCH_SECONDS)
        order = np.lexsort((draws, -times, block.entry_row_indices))
        is_unit_start = (block.indices_in_row == 0) | (np.diff(draws[order], prepend=np.nan) != 0)
        is_unit_start |= np.diff(times[order], prepend=np.nan) != 0
        unit_numbers = np.cumsum(is_unit_start)
        ranks = np.empty(len(draws), np.int64)
        ranks[order] = unit_numbers - block.repeat_per_entry(unit_numbers[block.indptr[:-1]]) + 1
        return (ranks <= self.settings.last_k) & (
            block.repeat_per_entry(block.compute_row_maxima(ranks)) > self.settings.last_k
        )

    def _draw_per_unit(self, block: Block, stream: RandomStream) -> Array:
        """Return a uniform value for each entry, which is equal within a unit: the rows that go to the same set.

        Without repeats, a unit is a user-item pair. With them, it is the pair at one time; else an order, for users
        with several; else a single row.
        """
        users = block.repeat_per_entry(block.rows)
        values = block.entry_values
        if not self.settings.allows_repeats:
            return hash_uniform(self.seed, users, block.cols, stream)
        if "timestamp" in values and self.has_durations:
            return hash_uniform(self.seed, users, block.cols, values["timestamp"].view(np.uint64), stream)
        row_draws = hash_uniform(self.seed, users, block.cols, _number_repeats(block), stream)
        orders = values.get("timestamp", values.get("basket"))
        if orders is None:
            return row_draws
        orders = orders.astype(np.float64)
        has_several_orders = block.compute_row_maxima(orders) > -block.compute_row_maxima(-orders)
        order_draws = hash_uniform(self.seed, users, orders.view(np.uint64), stream)
        return np.where(block.repeat_per_entry(has_several_orders) & ~np.isnan(orders), order_draws, row_draws)


def _number_repeats(block: Block) -> Array:
    """Return each entry's index among those of its pair, in the order of their values, not of the input's rows."""
    _, entries_by_pair = block.group_duplicates()
    numbers = np.empty(len(block.cols), np.int64)
    numbers[np.lexsort([*block.entry_values.values(), entries_by_pair.entry_row_indices])] = (
        entries_by_pair.indices_in_row
    )
    return numbers


def _find_cut_time(grouped: UserRows, settings: Settings) -> float:
    """Return the time from which on the last `test_share` of the rows lie. At least the last row does."""
    stats = grouped.source.stats
    share = CUT_SAMPLE_ROWS / stats.row_count
    end_time = stats.timeline.last_valid_time

    def sample_times(block: Block) -> Array:
        times = block.entry_values["timestamp"]
        draws = hash_uniform(0, block.repeat_per_entry(block.rows), block.cols, times.view(np.uint64))
        return times[(draws < share) & (times <= end_time)]

    quantile = np.quantile(np.concatenate(grouped.blocks.map(sample_times).collect_values()), 1 - settings.test_share)
    return min(math.nextafter(quantile, math.inf), end_time)
