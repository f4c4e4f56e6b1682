"""The nightly gates, as pure functions."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from recsys_spark.dataset.timeline import Timeline
from recsys_spark.errors import InputError
from recsys_spark.pipeline import gates
from recsys_spark.settings import NightlySettings

SETTINGS = NightlySettings()
FRIDAY = "2026-03-06"
TARGETS = gates.ListTargets(n=10, expected_users=1000, expected_list_length=10, candidate_coverage=1)
FULL_LISTS = gates.ListStats(users_served=1000, list_length=10, items_recommended=400)
PREVIOUS_LISTS = {"n": 10, **asdict(FULL_LISTS)}


def make_timeline(last_day, frequency, weekend_rows=1000):
    """Return 40 days at the pandas `frequency`, each with rows up to 18:00."""
    days = pd.date_range(end=last_day, periods=40, freq=frequency) + pd.Timedelta(hours=18)
    return Timeline(np.array([day.timestamp() for day in days]), np.where(days.weekday < 5, 1000, weekend_rows))


def check_freshness(timeline, day):
    gates.check_freshness("log", timeline, pd.Timestamp(f"{day}T02:00Z").timestamp(), SETTINGS)


def make_quality(ndcg, standard_error, popular_ndcg=0.0):
    return gates.Quality(ndcg, standard_error, {"popular": popular_ndcg}, {"popular": standard_error})


@pytest.mark.parametrize(
    ("timeline", "last_fresh_day", "first_stale_day"),
    [
        pytest.param(make_timeline(FRIDAY, "D"), "2026-03-08", "2026-03-09", id="daily"),
        pytest.param(make_timeline(FRIDAY, "B"), "2026-03-10", "2026-03-11", id="closed-weekend"),
        pytest.param(make_timeline(FRIDAY, "D", weekend_rows=3), "2026-03-10", "2026-03-11", id="quiet-weekend"),
        pytest.param(make_timeline("2026-03-02", "B"), "2026-03-04", "2026-03-05", id="outage-in-midweek"),
        pytest.param(make_timeline(FRIDAY, "7D"), "2026-03-14", "2026-03-15", id="weekly"),
        pytest.param(make_timeline(FRIDAY, "30D"), "2026-04-06", "2026-04-07", id="monthly"),
    ],
)
def test_log_becomes_stale_after_its_usual_gap(timeline, last_fresh_day, first_stale_day):
    check_freshness(timeline, last_fresh_day)
    with pytest.raises(InputError, match="is stale"):
        check_freshness(timeline, first_stale_day)


def test_baseline_lead_stops_the_run_only_beyond_sampling_error():
    gates.check_quality(make_quality(0.09, 0.01, popular_ndcg=0.1), {}, SETTINGS)
    with pytest.raises(InputError, match="below that of popular"):
        gates.check_quality(make_quality(0.09, 0.001, popular_ndcg=0.1), {}, SETTINGS)


@pytest.mark.parametrize("previous", [{"ndcg": 0.1, "ndcg_standard_error": 0.015}, {"ndcg": 0.1}])
def test_ndcg_drop_stops_the_run_only_beyond_sampling_error(previous):
    gates.check_quality(make_quality(0.07, 0.015), previous, SETTINGS)
    with pytest.raises(InputError, match="nDCG fell"):
        gates.check_quality(make_quality(0.02, 0.007), previous, SETTINGS)


def test_significant_ndcg_drop_stops_the_run_only_beyond_quality_tolerance():
    gates.check_quality(make_quality(0.09, 0.0001), {"ndcg": 0.1}, SETTINGS)
    with pytest.raises(InputError, match="nDCG fell"):
        gates.check_quality(make_quality(0.07, 0.0001), {"ndcg": 0.1}, SETTINGS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"users_served": 0}, "has no rows"),
        ({"users_served": 400}, "users served is 400, where the log permits 1,000"),
        ({"list_length": 1}, "list length is 1, where the log permits 10"),
    ],
)
def test_lists_below_their_targets_stop_the_first_night(changes, message):
    with pytest.raises(InputError, match=message):
        gates.check_lists("lists", replace(FULL_LISTS, **changes), TARGETS, {}, SETTINGS)


@pytest.mark.parametrize("changes", [{"users_served": 700}, {"list_length": 7}, {"items_recommended": 100}])
def test_drop_in_list_statistics_stops_the_run(changes):
    with pytest.raises(InputError, match="fell from"):
        gates.check_lists("lists", replace(FULL_LISTS, **changes), TARGETS, PREVIOUS_LISTS, SETTINGS)


def test_list_length_is_compared_only_at_equal_n():
    stats = replace(FULL_LISTS, list_length=5)
    gates.check_lists("lists", stats, replace(TARGETS, n=5, expected_list_length=5), PREVIOUS_LISTS, SETTINGS)
    with pytest.raises(InputError, match="list length fell"):
        gates.check_lists("lists", stats, TARGETS, PREVIOUS_LISTS, SETTINGS)


def test_drop_in_candidate_coverage_stops_the_run():
    with pytest.raises(InputError, match="down from 90"):
        gates.check_candidate_coverage("stock", 0.5, {"candidate_coverage": 0.9}, SETTINGS)
