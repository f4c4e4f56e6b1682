"""Models trained on event logs: event weights, time decay, time filters and baskets."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import InputError, ItemKNN, Popular
from recsys_spark.ingest.schema.inference import infer_plan
from recsys_spark.runtime.sessions import create_spark_runtime
from recsys_spark.samples.shop import EVENTS, generate_shop
from recsys_spark.settings import Settings
from tests.helpers import create_estimator, to_lists_by_user, to_sorted_pandas
from tests.ingest.helpers import open_log

DAY = 86_400


@pytest.fixture(scope="module")
def shop():
    return generate_shop(users=400)


@pytest.fixture(scope="module")
def small_log():
    rows = [("a", "Purchase", 0, 5), ("a", "view", 10, None), ("b", "purchase", 10, 1), ("c", "view", 10, None)]
    log = pd.DataFrame(rows, columns=["item", "event", "timestamp", "rating"])
    return log.assign(user=1, timestamp=1_700_000_000 + log["timestamp"] * DAY)


@pytest.fixture(scope="module")
def small_model(small_log):
    return Popular(events=EVENTS, seen=["purchase"]).fit_local(small_log).batch


def test_event_weights_of_a_pair_are_summed(small_model):
    assert_allclose(to_sorted_pandas(small_model.popular())["score"], np.log2([12, 11, 2]), rtol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, {1: ["c"]}), ({"seen": "all"}, {}), ({"seen": []}, {1: ["a", "b", "c"]})]
)
def test_seen_selects_the_excluded_event_types(small_model, overrides, expected):
    assert to_lists_by_user(small_model.recommend(**overrides)) == expected


def test_later_view_keeps_the_rating_of_a_purchase(small_model):
    assert_allclose(small_model.bundle.data.histories.collect().entry_values["rating"], [5, 1, np.nan])


def test_later_view_does_not_reset_the_time_decay_of_a_purchase(small_log):
    scores = to_sorted_pandas(Popular(events=EVENTS, half_life=10).fit_local(small_log).batch.popular()).set_index(
        "item"
    )["score"]
    assert_allclose(scores[["a", "b", "c"]], [1 + np.log2(12 / 2) / 2, np.log2(11), 1], rtol=1e-6)


def test_unknown_seen_event_type_is_rejected(shop):
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        Popular(events=EVENTS, seen=["purchases"]).fit_local(shop.log)


@pytest.mark.parametrize("name", ["user-knn", "factorized-similarity", "tfidf"])
def test_ratings_in_an_event_log_are_predicted(shop, name):
    ratings = np.where(shop.log["item"] < "SKU-075", 5.0, 2.0)
    log = shop.log.assign(rating=np.where(shop.log["event"] == "purchase", ratings, np.nan))
    predicted = to_sorted_pandas(
        create_estimator(name, events=EVENTS).fit_local(log, shop.items).batch.predict(log[:300])
    )
    assert ((predicted["prediction"] > 3.5) == (predicted["item"] < "SKU-075")).mean() > 0.9


@pytest.mark.parametrize("time_format", ["time", "milliseconds", "text"])
def test_rows_outside_since_and_until_do_not_affect_results(shop, time_format):
    settings = {"events": EVENTS, "half_life": 7}
    times = shop.log["timestamp"]
    formatted = {"time": times, "milliseconds": times.astype("int64") // 10**6, "text": times.astype(str)}[time_format]
    log = shop.log.assign(timestamp=formatted)
    log.loc[log.index[-1], ["event", "item"]] = ["return", None]
    filtered_model = Popular(since="2026-01-10", until="2026-03-01", **settings).fit_local(log).batch
    reference_model = Popular(**settings).fit_local(log[times.between("2026-01-10", "2026-03-01")]).batch
    pd.testing.assert_frame_equal(
        to_sorted_pandas(filtered_model.recommend()), to_sorted_pandas(reference_model.recommend())
    )


def read_time_range(spark, path):
    settings = Settings(since="2026-01-20", until="2026-02-10")
    return infer_plan(open_log(create_spark_runtime(spark), path), settings).table.frame


def test_time_filter_prunes_date_partitions(spark, shop, tmp_path):
    log = shop.log[::50]
    daily = log.assign(date=log["timestamp"].dt.strftime("%Y-%m-%d")).drop(columns="timestamp")
    daily.to_parquet(tmp_path / "daily", partition_cols=["date"])
    plan = read_time_range(spark, tmp_path / "daily")._jdf.queryExecution().executedPlan().toString()
    assert re.search(r"PartitionFilters: \[[^\]]*date", plan)


@pytest.mark.parametrize("date_format", ["%Y-%m-01", "2026-06-01"], ids=["month", "load date"])
def test_time_filter_is_pushed_down_without_pruning_other_partitions(spark, shop, tmp_path, date_format):
    log = shop.log[::50]
    partitioned = log.assign(dt=log["timestamp"].dt.strftime(date_format))
    partitioned.to_parquet(tmp_path / "log", partition_cols=["dt"], coerce_timestamps="us")
    frame = read_time_range(spark, tmp_path / "log")
    assert frame.count() == log["timestamp"].between("2026-01-20", "2026-02-10").sum()
    explain_mode = spark._jvm.org.apache.spark.sql.execution.ExplainMode.fromString("formatted")
    assert "LessThanOrEqual(timestamp" in frame._jdf.queryExecution().explainString(explain_mode)


def test_time_decay_ranks_the_trending_item_first(shop):
    assert shop.trending not in set(
        to_sorted_pandas(Popular(events=EVENTS).fit_local(shop.log).batch.popular(3))["item"]
    )
    assert Popular(events=EVENTS, half_life=3).fit_local(shop.log).batch.popular(1)["item"][0] == shop.trending


def test_basket_recommendations_recover_generated_bundles():
    shop = generate_shop(users=1200)
    model = ItemKNN(user_column="order").fit_local(shop.log.query("event == 'purchase'")).batch
    baskets = pd.DataFrame({"basket": list(shop.bundles), "item": list(shop.bundles)})
    expected = {first: [second] for first, second in shop.bundles.items()}
    assert to_lists_by_user(model.recommend(1, history=baskets)) == expected
    assert expected.items() <= to_lists_by_user(model.similar("items", 1), "neighbor").items()


def test_shop_demo_prints_recommendations_and_writes_the_popular_table(cli, tmp_path):
    status, output = cli("demo", "--shop", "--model", "user-knn", "--out", tmp_path / "out")
    assert status == 0, output
    assert "1. Alder tent pegs" in output
    assert list(pd.read_parquet(tmp_path / "out/popular").columns) == ["item", "rank", "score"]
