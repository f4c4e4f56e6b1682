"""Metric values, compared with independent implementations."""

import subprocess
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pyspark.mllib.evaluation import RankingMetrics

from recsys_spark import InputError, ItemKNN, evaluate
from recsys_spark.samples.shop import EVENTS
from tests.evaluation.helpers import PAIR, get_overall_metrics
from tests.helpers import to_lists_by_user, to_sorted_pandas


@pytest.fixture(scope="module")
def test_set(films):
    return films[0][::5]


@pytest.fixture(scope="module")
def training_set(films, test_set):
    return films[0].drop(test_set.index)


@pytest.fixture(scope="module")
def metrics(training_set, test_set):
    return evaluate(training_set, ["item-knn"], test=test_set, memory_budget="300KB")


@pytest.fixture(scope="module")
def model(training_set):
    return ItemKNN().fit_local(training_set).batch


@pytest.fixture(scope="module")
def lists(model):
    return to_lists_by_user(model.recommend())


@pytest.fixture(scope="module")
def labeled_lists(lists, test_set):
    """Return (recommended items, relevant items) for each user with a relevant test item."""
    return [(lists[user], items.tolist()) for user, items in test_set.query("rating >= 4").groupby("user")["item"]]


@pytest.fixture(scope="module")
def first_hit_ranks(labeled_lists):
    return np.array(
        [
            next((rank for rank, item in enumerate(recommended, 1) if item in relevant), np.inf)
            for recommended, relevant in labeled_lists
        ]
    )


def assert_metrics_equal(metrics, expected):
    assert get_overall_metrics(metrics, "item-knn")[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_ranking_metrics_equal_mllib(spark, metrics, labeled_lists):
    reference = RankingMetrics(spark.sparkContext.parallelize(labeled_lists))
    expected = {
        "ndcg": reference.ndcgAt(10),
        "precision": reference.precisionAt(10),
        "recall": reference.recallAt(10),
        "map": reference.meanAveragePrecisionAt(10),
    }
    assert_metrics_equal(metrics, expected)


def test_mrr_and_hit_rate_equal_a_reference(metrics, first_hit_ranks):
    assert_metrics_equal(
        metrics, {"mrr": np.mean(1 / first_hit_ranks), "hit_rate": np.isfinite(first_hit_ranks).mean()}
    )


def test_rating_metrics_equal_a_reference(metrics, model, test_set):
    errors = to_sorted_pandas(model.predict(test_set)).merge(test_set).eval("prediction - rating")
    assert_metrics_equal(metrics, {"rmse": np.sqrt((errors**2).mean()), "mae": errors.abs().mean()})


def test_coverage_equals_a_reference(metrics, lists, test_set):
    covered_items = {item for user in set(test_set["user"]) for item in lists[user]}
    assert_metrics_equal(metrics, {"coverage": len(covered_items) / 240})


def test_confidence_interval_uses_the_standard_error_over_users(metrics, first_hit_ranks):
    hit_rate = metrics.query("model == 'item-knn' and metric == 'hit_rate'").set_index("group").loc["all"]
    half_width = 1.96 * np.isfinite(first_hit_ranks).std(ddof=1) / np.sqrt(len(first_hit_ranks))
    assert hit_rate["high"] - hit_rate["value"] == pytest.approx(half_width)


def test_groups_partition_the_scored_users(metrics, labeled_lists):
    hit_rate = metrics.query("model == 'item-knn' and metric == 'hit_rate'").set_index("group")
    assert hit_rate["users"].drop("all").sum() == len(labeled_lists)


def test_item_knn_outperforms_the_popularity_baseline(metrics):
    assert get_overall_metrics(metrics, "popular")["ndcg"] < get_overall_metrics(metrics, "item-knn")["ndcg"]


def test_metrics_equal_the_scoring_script(training_set, test_set, metrics, model, real_data, tmp_path):
    training_set.to_parquet(tmp_path / "train.parquet")
    test_set.assign(relevant=test_set["rating"] >= 4).to_parquet(tmp_path / "test.parquet")
    for metric, frame in (("ndcg", model.recommend()), ("rmse", model.predict(test_set))):
        to_sorted_pandas(frame).to_parquet(tmp_path / metric)
        command = [sys.executable, real_data.parent / "score.py", metric, tmp_path, tmp_path / metric]
        assert float(subprocess.check_output(command)) == round(get_overall_metrics(metrics, "item-knn")[metric], 4)


EVENT_LOG = pd.DataFrame(
    {
        "user": 1,
        "item": ["a", "b", "b", "a", "c"],
        "event": ["view", "purchase", "purchase", "purchase", "view"],
        "timestamp": np.arange(5),
    }
)


def test_purchase_of_a_viewed_item_is_relevant():
    table = evaluate(EVENT_LOG, ["popular"], events=EVENTS, seen=["purchase"], relevant=["purchase"], test_share=0.7)
    assert get_overall_metrics(table, "popular")[["ndcg", "precision"]].tolist() == [1, 0.1]


def test_unknown_relevant_event_type_is_rejected():
    with pytest.raises(InputError, match="Did you mean 'purchase'"):
        evaluate(EVENT_LOG, ["popular"], events=EVENTS, relevant=["purchases"])


@pytest.mark.parametrize("order_column", ["score", "rank"])
def test_tied_lists_score_the_mean_over_all_orders(order_column):
    """Each user gets one order of the four tied items, so the mean over users is the expected value."""
    orders = [("first", *tied) for tied in permutations("abcd")]
    users = pd.DataFrame({"user": range(len(orders))})
    training = pd.concat([users.assign(item="seen"), pd.DataFrame({"user": 99, "item": orders[0]})])
    test = pd.concat([users.assign(item="a"), users.assign(item="b")])
    rows = [(user, item, rank) for user, order in enumerate(orders) for rank, item in enumerate(order, 1)]
    ranked = pd.DataFrame(rows, columns=[*PAIR, "rank"])
    tied_ranks = ranked["rank"].clip(upper=2)
    tied = ranked[PAIR].assign(**{order_column: tied_ranks if order_column == "rank" else -tied_ranks})
    table = evaluate(training, ["popular"], test=test, n=3, lists={"tied": tied, "ranked": ranked})
    expected = get_overall_metrics(table, "ranked").drop("coverage").to_dict()
    assert get_overall_metrics(table, "tied").drop("coverage").to_dict() == pytest.approx(expected, abs=1e-6)
