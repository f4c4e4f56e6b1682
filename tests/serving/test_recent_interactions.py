"""Interactions that a request adds to the stored histories with `recent`."""

import pandas as pd
import pytest

from recsys_spark import Auto, InputError, ItemKNN
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.helpers import create_estimator, to_sorted_pandas
from tests.serving.helpers import get_items, save_and_open


@pytest.fixture(scope="module")
def shop():
    return generate_shop(users=200)


@pytest.fixture(scope="module")
def log(shop):
    return shop.log.drop(columns="order")


@pytest.fixture(scope="module", params=["memory", "spark"])
def model(spark, log, request):
    return ItemKNN(events=EVENTS, engine=request.param).fit(log[:-200])


@pytest.fixture(scope="module")
def expected(model, log):
    return to_sorted_pandas(model.recommend(3, history=log))


@pytest.mark.parametrize("row_count", [200, 400], ids=["new rows", "overlap with training"])
def test_recent_interactions_are_added_to_histories_once(model, log, expected, row_count):
    pd.testing.assert_frame_equal(to_sorted_pandas(model.recommend(3, recent=log[-row_count:])), expected, rtol=1e-4)


def test_single_request_with_recent_interactions_equals_batch(model, log, expected, tmp_path):
    user = log["user"].iloc[-1]
    recent = log[-200:].query("user == @user").to_dict("records")
    rows = save_and_open(model, tmp_path).recommend(user, 3, recent=recent)
    assert get_items(rows) == expected.query("user == @user")["item"].tolist()


@pytest.fixture(scope="module")
def trend_model(shop):
    return Auto(seen="all", trend_half_life=3).fit_local(shop.log, shop.items).batch


@pytest.fixture(scope="module")
def new_item_purchases(shop):
    return pd.DataFrame(
        {"user": range(1000, 1100), "item": "NEW", "event": "purchase", "timestamp": shop.log["timestamp"].max()}
    )


def test_results_include_new_users_and_items(trend_model, new_item_purchases):
    tables = trend_model.results(recent=new_item_purchases)
    assert to_sorted_pandas(tables["recommendations"])["user"].nunique() == 300
    assert to_sorted_pandas(tables["popular"])["item"][0] == "NEW"


def test_model_scores_a_new_item(trend_model, new_item_purchases):
    recommendations = to_sorted_pandas(trend_model.recommend(recent=new_item_purchases, candidates=["NEW"]))
    assert recommendations["user"].tolist() == list(range(1, 201))
    assert set(recommendations["source"]) == {"auto"}


DAILY_LOG = pd.DataFrame({"user": 1, "item": list("abcde"), "timestamp": pd.date_range("2026-01-01", periods=5)})


@pytest.fixture(scope="module")
def repeat_model():
    return create_estimator("buy-again", seen=[]).fit_local(DAILY_LOG).batch


@pytest.mark.parametrize("purpose", ["history", "recent"])
def test_much_later_timestamp_is_preserved(repeat_model, purpose):
    rows = pd.concat([DAILY_LOG, DAILY_LOG[:1].assign(item="b", timestamp=pd.Timestamp("2026-10-01"))])
    if purpose == "recent":
        rows = pd.concat([rows, rows[-1:].assign(user=None)])
    top_row = to_sorted_pandas(repeat_model.recommend(1, **{purpose: rows})).iloc[0]
    assert top_row["item"] == "b"
    assert top_row["score"] == pytest.approx(1 + 2 ** (-272 / 60))


def test_ambiguous_recent_date_is_rejected(repeat_model, tmp_path):
    (tmp_path / "today.csv").write_text("user,item,date\n1,a,03/04/2026\n")
    with pytest.raises(InputError, match="date_order"):
        repeat_model.recommend(recent=tmp_path / "today.csv")
