"""The distribution of a table's timestamps by day, and the detection of mistyped or placeholder timestamps."""

from __future__ import annotations

import time
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.block import Array

DAY = 86_400
TIME_UNITS = (1, 1e3, 1e6, 1e9)  # ticks per second of a numeric timestamp: seconds, milliseconds and so on
MAX_EPOCH_SECONDS = 1e11  # seconds; a larger number is in a finer unit
MAX_PLACEHOLDER_SHARE = 0.2  # of the rows
MIN_PLACEHOLDER_GAP = 7 * DAY
MAX_LATE_SHARE = 0.05  # of the rows
RATE_SAMPLE_SHARE = 0.1  # the share of the rows, just before the late ones, that the usual rate is measured on
MIN_ACTIVE_DAY_SHARE = 0.05  # a day is active if it has at least this share of the median daily row count


@dataclass(frozen=True)
class Timeline:
    """For each day that has rows, in order: the time of its last row, and its row count."""

    day_end_times: Array
    row_counts: Array

    @classmethod
    def from_timestamps(cls, times: Array, counts: Array | None = None) -> Timeline:
        """Group `times`, in seconds, by day. `counts` is the row count of each time, by default 1."""
        days = pa.array(np.floor(times / DAY) + 0.0).dictionary_encode()  # Adding 0 turns -0 into 0.
        day_indices = np.asarray(days.indices)
        end_times = np.full(len(days.dictionary), -np.inf)
        np.maximum.at(end_times, day_indices, times)
        order = np.argsort(end_times)
        return cls(end_times[order], np.bincount(day_indices, counts, len(order))[order].astype(np.int64))

    def __add__(self, other: Timeline) -> Timeline:
        return Timeline.from_timestamps(
            np.append(self.day_end_times, other.day_end_times), np.append(self.row_counts, other.row_counts)
        )

    @property
    def last_valid_time(self) -> float:
        """The last valid time. A few rows that follow a gap and lie in the future have placeholder times."""
        if not len(self.day_end_times):
            return -np.inf
        later_row_counts = self.row_counts.sum() - np.cumsum(self.row_counts)[:-1]
        is_in_future = self.day_end_times[1:] > time.time() + DAY
        jumps_to_future = is_in_future & (np.diff(self.day_end_times) > MIN_PLACEHOLDER_GAP)
        precedes_placeholders = jumps_to_future & (later_row_counts <= MAX_PLACEHOLDER_SHARE * self.row_counts.sum())
        return float(self.day_end_times[np.append(precedes_placeholders, True).argmax()])

    @property
    def reference_time(self) -> float:
        """The time that ages and trends count from: the last at which rows arrived at an active rate.

        It maximizes (rows up to T) − MIN_ACTIVE_DAY_SHARE · rate · T, so a few late rows do not move it.
        """
        is_valid = self.day_end_times <= self.last_valid_time
        end_times = self.day_end_times[is_valid]
        if not len(end_times):
            return -np.inf
        cumulative_counts = np.cumsum(self.row_counts[is_valid])
        total_count = cumulative_counts[-1]
        min_row_count = total_count - max(1, MAX_LATE_SHARE * total_count)
        earliest_day = int(np.searchsorted(cumulative_counts, min_row_count))
        sample_start = int(np.searchsorted(cumulative_counts, min_row_count - RATE_SAMPLE_SHARE * total_count))
        sample_days = slice(sample_start, earliest_day + 1)
        gaps = np.maximum(np.diff(end_times, prepend=end_times[0]), DAY)
        rate = np.median(self.row_counts[sample_days]) / np.median(gaps[sample_days])
        elapsed_times = end_times[earliest_day:] - end_times[earliest_day]
        surplus = cumulative_counts[earliest_day:] - MIN_ACTIVE_DAY_SHARE * rate * elapsed_times
        last_active_time = end_times[earliest_day + surplus.argmax()]
        return float(end_times[end_times <= last_active_time + DAY][-1])  # A partial last day is not late.

    @property
    def outlier_count(self) -> int:
        """The number of rows after `last_valid_time`."""
        return int(self.row_counts[self.day_end_times > self.last_valid_time].sum())

    @property
    def last_active_time(self) -> float:
        """The end of the last valid day with at least `MIN_ACTIVE_DAY_SHARE` of the median row count."""
        is_valid = self.day_end_times <= self.last_valid_time
        is_active = is_valid & (self.row_counts >= MIN_ACTIVE_DAY_SHARE * np.median(self.row_counts))
        return float(self.day_end_times[is_active].max(initial=self.day_end_times[0]))

    def impute_outlier_timestamps(self, times: Array) -> Array:
        """Return `times` with each value after `last_valid_time` replaced by the end of the median row's day."""
        if not self.outlier_count:
            return times
        median_time = self.day_end_times[np.searchsorted(np.cumsum(self.row_counts), self.row_counts.sum() / 2)]
        return np.where(times > self.last_valid_time, median_time, times)


def to_epoch_seconds(timestamp: datetime) -> float:
    """Convert `timestamp` to Unix time. A naive value is interpreted as UTC."""
    return timestamp.replace(tzinfo=timestamp.tzinfo or timezone.utc).timestamp()
