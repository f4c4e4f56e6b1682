import time

import numpy as np
import pandas as pd
import pytest

from recsys_spark import Popular, evaluate
from recsys_spark.dataset.timeline import DAY, Timeline
from tests.helpers import to_sorted_pandas

TODAY = time.time() // DAY


@pytest.mark.parametrize(
    ("days", "expected_day"),
    [
        ([-300] * 6 + [-100] * 4 + [9000], -100),
        ([*range(-2000, 0), 360], -1),
        ([-900] * 6 + [-100] * 4, -100),  # activity that resumes after a gap
        ([*range(-50, 50)], 49),  # a clock that is wrong throughout
        ([-5], -5),
    ],
)
def test_only_a_few_rows_far_in_the_future_are_placeholders(days, expected_day):
    times = (TODAY + np.array(days)) * DAY
    timeline = Timeline.from_timestamps(times[::2]) + Timeline.from_timestamps(times[1::2])
    assert timeline.last_valid_time == (TODAY + expected_day) * DAY
    assert timeline.impute_outlier_timestamps(times).max() == timeline.last_valid_time


@pytest.mark.parametrize(
    ("days", "expected_day"),
    [
        ([*range(90)] * 30 + [120], 89),
        ([*range(90)] * 30 + [95, 130, 131, 600], 89),
        ([*range(90)] * 30 + [90], 90),  # a partial last day
        ([*range(90)] * 30 + [92] * 30, 92),  # after a weekend
        ([0] * 3000 + [*range(1, 300)], 299),  # history that was imported on one day
        ([0, 40, 70, 110, 150], 150),
    ],
)
def test_a_few_late_rows_do_not_move_the_reference_time(days, expected_day):
    assert Timeline.from_timestamps((19_000 + np.array(days)) * DAY).reference_time == (19_000 + expected_day) * DAY


def test_a_day_with_few_rows_is_not_active():
    assert Timeline.from_timestamps(np.array([*range(30)] * 100 + [45]) * DAY).last_active_time == 29 * DAY


def test_an_outlier_timestamp_does_not_decay_other_rows(caplog):
    rows = [("old-hit", "2025-09-01")] * 6 + [("new-hit", "2026-03-01")] * 4 + [("typo", "2099-03-01")]
    log = pd.DataFrame(rows, columns=["item", "timestamp"]).assign(user=range(11))
    ranking = to_sorted_pandas(Popular(half_life=14).fit_local(log).batch.popular())
    assert ranking["item"].tolist() == ["new-hit", "old-hit", "typo"]
    assert ranking["score"][0] == 4
    assert "2099-03-01" in caplog.text


@pytest.mark.parametrize("outlier_count", [0, 10])
def test_the_time_split_tests_a_last_day_that_holds_many_rows(caplog, outlier_count):
    days = ["2026-03-01"] * 30 + ["2026-03-02"] * 30 + ["9999-12-31"] * outlier_count
    log = pd.DataFrame({"user": np.arange(len(days)) % 10, "item": np.arange(len(days)) % 7, "date": days})
    with caplog.at_level("INFO", "recsys_spark"):
        evaluate(log, ["popular"])
    assert f"{30 + outlier_count} training rows, 30 test rows" in caplog.text
