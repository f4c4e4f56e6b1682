"""Operations on blocks of events and histories that do not depend on the kind of feedback."""

import numpy as np

from recsys_spark.kernels.block import Array, Block

MIN_DECAY_EXPONENT = -40  # of 2, so that a very old history does not underflow to zeros


def sort_by_time(events: Block) -> Block:
    """Return each user's events in order of time. The sort is stable."""
    return events.sort_entries_by(events.entry_values["time"]) if "time" in events.entry_values else events


def find_basket_starts(events: Block) -> Array:
    """Return the index at which each basket starts, and then the entry count.

    A basket is a run of one user's events at one time. Without timestamps, each user has one basket.
    """
    times = events.entry_values.get("time", np.zeros(len(events.cols)))
    is_start = np.diff(times, prepend=np.nan, append=np.nan) != 0
    is_start[events.indptr] = True
    return np.flatnonzero(is_start)


def compute_time_decay(ages: Array, half_life: float | None) -> Array:
    """Return 2^(−age / half_life) for each of `ages`, or ones if `half_life` is None."""
    return np.exp2(np.maximum(-ages / half_life, MIN_DECAY_EXPONENT)) if half_life else np.ones(len(ages))


def filter_rated(histories: Block) -> Block:
    """Return the entries that have a rating."""
    return histories.filter_entries(~np.isnan(histories.entry_values["rating"]))


def select_latest_ratings(events_by_pair: Block, times: Array | None) -> Array:
    """Return each pair's latest rating, or NaN if it has none. Ratings that `times` does not order are averaged."""
    if len(events_by_pair) == len(events_by_pair.cols):
        return events_by_pair.entry_values["rating"]
    is_rated = ~np.isnan(events_by_pair.entry_values["rating"])
    ratings = events_by_pair.filter_entries(is_rated)
    if times is not None:
        times = times[is_rated]
        ratings = ratings.filter_entries(times == ratings.repeat_per_entry(ratings.compute_row_maxima(times)))
    return np.where(ratings.lengths > 0, ratings.compute_row_means(ratings.entry_values["rating"]), np.nan)
