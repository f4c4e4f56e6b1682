"""Seasons, late rows and returns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Auto, Popular, evaluate, open_model
from recsys_spark.dataset.returns import compute_kept_shares
from recsys_spark.kernels.block import Block
from tests.helpers import to_lists_by_user, to_sorted_pandas

DAY = 86_400
START = 19_000 * DAY
FIRST_SEASONAL_ITEM = 100


def generate_seasonal_log(day_count):
    """Users buy within their group of 20 items, and on days 320 to 354 of each year mostly from 20 seasonal items."""
    random = np.random.default_rng(0)
    days = np.arange(day_count)
    days = days.repeat(np.where((days % 365 >= 320) & (days % 365 < 355), 60, 10))
    users = random.integers(0, 500, len(days))
    is_seasonal = (days % 365 >= 320) & (days % 365 < 355) & (random.random(len(days)) < 0.85)
    items = np.where(is_seasonal, FIRST_SEASONAL_ITEM, users % 5 * 20) + random.integers(0, 20, len(days))
    return pd.DataFrame({"user": users, "item": items, "timestamp": START + days * DAY})


def generate_trending_log():
    """A new item appears every day, and sells for about ten days."""
    random = np.random.default_rng(0)
    days = random.uniform(0, 90, 3000)
    items = np.maximum(days - random.exponential(4, len(days)), 0).astype(int)
    return pd.DataFrame({"user": random.integers(0, 400, len(days)), "item": items, "timestamp": START + days * DAY})


def compute_seasonal_share(recommendations):
    return (recommendations["item"] >= FIRST_SEASONAL_ITEM).mean()


def test_seasonal_items_lead_once_their_season_has_begun():
    assert compute_seasonal_share(Auto(seen=[]).fit_local(generate_seasonal_log(365 + 328)).batch.recommend()) > 0.8


@pytest.mark.parametrize("method", ["recommend", "popular"])
def test_seasonal_items_leave_after_their_season(method):
    model = Auto(seen=[]).fit_local(generate_seasonal_log(365 + 375)).batch
    assert compute_seasonal_share(getattr(model, method)()) <= 0.2


LATE_ROW = pd.DataFrame({"user": [99_999], "item": [3], "timestamp": [START + 120.0 * DAY]})


def test_a_late_row_in_training_does_not_decay_the_others():
    log = generate_trending_log()
    expected, actual = (
        to_sorted_pandas(Popular(half_life=3).fit_local(rows).batch.popular(3))
        for rows in (log, pd.concat([log, LATE_ROW]))
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_a_late_recent_row_leaves_the_lists_of_other_users():
    model = Auto().fit_local(generate_trending_log()).batch
    expected, actual = (
        to_sorted_pandas(model.recommend(3, users=range(100), recent=recent)) for recent in (None, LATE_ROW)
    )
    assert (actual["item"] == expected["item"]).mean() > 0.95


def test_recent_rows_at_the_usual_rate_advance_the_trends():
    log = generate_trending_log()
    is_recent = log["timestamp"] > START + 75 * DAY
    popular = Auto().fit_local(log[~is_recent]).batch.results(5, ["popular"], recent=log[is_recent])["popular"]
    assert to_sorted_pandas(popular)["item"].min() > 75


def test_auto_ranks_for_each_users_own_time_under_the_last_split():
    """Each user is active for one day, among that day's items, and mostly takes the successor of their last item."""
    random = np.random.default_rng(0)
    user_days = random.integers(0, 600, 3000)
    steps = np.where(random.random((3000, 5)) < 0.4, 1, random.integers(2, 40, (3000, 5)))
    items = user_days[:, None] + steps.cumsum(axis=1) % 60
    times = START + user_days[:, None] * DAY + np.arange(5) * 60
    log = pd.DataFrame({"user": np.arange(3000).repeat(5), "item": items.ravel(), "timestamp": times.ravel()})
    metrics = evaluate(log, ["auto", "next-item"], split="last")
    ndcg = metrics.query("by == 'all' and metric == 'ndcg'").set_index("model")["value"]
    assert ndcg["auto"] > 0.95 * ndcg["next-item"]


@pytest.mark.parametrize(
    ("quantities", "days", "expected"),
    [
        ([-1, 1], [0, 1], [0, 1]),
        ([1, -1, 1], [0, 1, 2], [0, 0, 1]),
        ([4, 2, -3], [0, 1, 2], [0.75, 0, 0]),
        ([1, -5, 2], [0, 1, 2], [0, 0, 1]),
        ([-2, 3, 1], [0, 0, 0], [0, 0.5, 0.5]),
    ],
)
def test_a_return_cancels_the_latest_purchases_before_it(quantities, days, expected):
    count = len(quantities)
    other_item = {"count": [-9], "time": [9]}
    events = Block.from_single_row(np.array([0] * count + [1], np.int32)).with_entry_values(
        count=np.array(quantities + other_item["count"], np.float32), time=np.array(days + other_item["time"], float)
    )
    assert_allclose(compute_kept_shares(events)[:count], expected)


def test_a_purchase_overrides_an_earlier_negative_event():
    rows = [(1, "a", "purchase", 0), (1, "a", "return", 1), (1, "a", "purchase", 2), (2, "b", "view", 2)]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "day"])
    log["timestamp"] = START + log.pop("day") * DAY
    model = Popular(events={"view": 1, "purchase": 5, "return": -5}, seen=[]).fit_local(log).batch
    assert to_lists_by_user(model.recommend(1))[1] == ["a"]


def test_a_bare_id_counts_as_the_weakest_positive_event(tmp_path):
    log = pd.DataFrame({"user": [1, 1, 2], "item": ["a", "b", "a"], "event": ["view", "purchase", "dislike"]})
    Popular(events={"view": 1, "purchase": 5, "dislike": -1}, seen=["purchase"]).fit_local(log).save(tmp_path / "model")
    model = open_model(tmp_path / "model")
    assert [row.item for row in model.recommend(history=["b"])] == ["b", "a"]
    assert [row.item for row in model.recommend(history=["b"], seen=["view"])] == ["a"]
