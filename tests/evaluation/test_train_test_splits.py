"""Splitting into a training set and a test set, with and without repeated interactions."""

from functools import cache, partial

import pandas as pd
import pytest

from recsys_spark import evaluate
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.evaluation import splits
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.runtime.sessions import create_spark_runtime
from recsys_spark.samples.shop import generate_shop
from recsys_spark.settings import Settings
from tests.evaluation.helpers import PAIR, get_overall_metrics, make_baskets
from tests.ingest.helpers import read_log

PAIR_SPLITS = [("random", None), ("random", 2), ("last", None), ("new-users", None)]


def to_frame(rows):
    """Return `rows` as a sorted pandas frame."""
    grouped = UserRows.from_rows(rows, memory_budget=2**30)
    block = grouped.blocks.collect()
    ids = {
        "user": grouped.users.take_ids(block.repeat_per_entry(block.rows)),
        "item": grouped.items.take_ids(block.cols),
    }
    frame = pd.DataFrame(ids | block.entry_values)
    return frame.sort_values(list(frame.columns), ignore_index=True)


def collect_split(runtime, log, kind):
    """Return the training set, the test set and any history set."""
    split = next(splits.generate_splits(read_log(runtime, log), kind, None, Settings()))
    return [to_frame(rows) for rows in (split.training, split.test, split.history) if rows]


@pytest.fixture(scope="module")
def shop_log():
    return generate_shop(users=150).log.drop(columns="order")


@pytest.fixture(scope="module")
def get_split(shop_log):
    """Return a function from a split kind to the cached split of `shop_log`."""
    return cache(partial(collect_split, LocalRuntime(), shop_log))


@pytest.mark.parametrize("kind", [kind for kind in splits.SPLIT_KINDS if kind != "sessions"])
def test_split_preserves_the_row_count(get_split, shop_log, kind):
    assert sum(map(len, get_split(kind))) == len(shop_log)


@pytest.mark.parametrize("kind", splits.SPLIT_KINDS)
def test_split_ignores_row_order_and_partitioning(spark, get_split, shop_log, kind):
    reordered = spark.createDataFrame(shop_log[::-1]).repartition(3)
    pd.testing.assert_frame_equal(collect_split(create_spark_runtime(spark), reordered, kind)[1], get_split(kind)[1])


@pytest.mark.parametrize("kind", splits.SPLIT_KINDS)
def test_training_and_test_sets_are_disjoint(get_split, kind):
    training, test, *_ = get_split(kind)
    key_columns = {"random": PAIR, "new-items": ["item"], "new-users": ["user"]}.get(kind, list(test.columns))
    assert training.merge(test, on=key_columns).empty


def test_time_split_holds_out_the_latest_fifth(get_split, shop_log):
    training, test = get_split("time")
    assert training["timestamp"].max() < test["timestamp"].min()
    assert 0.19 < len(test) / len(shop_log) < 0.21


def test_last_split_holds_out_the_latest_interactions_of_each_user(get_split):
    training, test = get_split("last")
    assert (test.groupby("user")["timestamp"].min() >= training.groupby("user")["timestamp"].max()).all()


@pytest.mark.parametrize(("split", "model"), [("new-items", "tfidf"), ("new-users", "item-knn")])
def test_model_outperforms_popularity_on_a_cold_start_split(films, split, model):
    metrics = evaluate(films[0], [model], items=films[1], split=split, objective="ranking")
    assert get_overall_metrics(metrics, model)["ndcg"] > 1.5 * get_overall_metrics(metrics, "popular")["ndcg"]


def split_log(log, kind="random"):
    settings = Settings(seen=[])
    return next(splits.generate_splits(read_log(LocalRuntime(), log), kind, None, settings))


def collect_pairs(rows):
    return to_frame(rows)[PAIR]


@pytest.mark.parametrize(("kind", "folds"), PAIR_SPLITS)
def test_split_without_timestamps_tests_repeats(kind, folds):
    table = evaluate(make_baskets()[PAIR], ["popular"], split=kind, folds=folds, seen=[])
    assert get_overall_metrics(table, "buy-again")["recall"] > 0.9


@pytest.mark.parametrize(("kind", "folds"), PAIR_SPLITS)
def test_split_holds_out_whole_orders(kind, folds):
    table = evaluate(make_baskets(), ["popular"], split=kind, folds=folds, seen=[])
    assert get_overall_metrics(table, "buy-again")["ndcg"] == pytest.approx(1)


def test_random_split_with_timestamps_tests_repeats():
    log = make_baskets()
    log["timestamp"] = 1_700_000_000 + 86_400 * log.pop("order_number")
    assert get_overall_metrics(evaluate(log, ["popular"], split="random", seen=[]), "buy-again")["recall"] > 0.9


def test_user_with_one_order_is_split_by_row():
    split = split_log(make_baskets(order_count=1))
    assert collect_pairs(split.test)["user"].isin(collect_pairs(split.training)["user"]).mean() > 0.9


@pytest.mark.parametrize("columns", [PAIR, [*PAIR, "order_number"]])
def test_split_of_repeats_ignores_row_order(columns):
    log = make_baskets()[columns]
    shuffled = log.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(collect_pairs(split_log(shuffled).test), collect_pairs(split_log(log).test))


def test_split_of_repeats_assigns_each_row_once():
    log = make_baskets()[PAIR]
    split = split_log(log)
    rows = pd.concat([collect_pairs(split.training), collect_pairs(split.test)])
    assert rows.value_counts().to_dict() == log.value_counts().to_dict()


def test_validation_split_of_tune_holds_out_whole_orders():
    training = split_log(make_baskets()).training
    validation = next(splits.generate_splits(training, "random", None, Settings(seen=[]), salt=1)).test
    assert set(collect_pairs(validation).groupby("user")["item"].nunique()) == {4}
