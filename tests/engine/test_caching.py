import gc

import numpy as np
import pytest

from recsys_spark import Auto, FactorizedSimilarity, ItemKNN
from recsys_spark.engine.spark.cache import wait_until_released
from recsys_spark.engine.spark.cluster import count_started_jobs
from tests.helpers import to_sorted_pandas

MEMORY_ENGINE_LIMIT = "recsys_spark.runtime.classic.MAX_IN_MEMORY_ROWS"


@pytest.fixture
def count_cached_rdds(spark):
    """Return a function that counts the RDDs cached since setup. Python's garbage collector is disabled."""

    def get_cached_rdd_ids():
        wait_until_released()
        return set(spark.sparkContext._jsc.getPersistentRDDs())

    initial_ids = get_cached_rdd_ids()
    gc.disable()
    yield lambda: len(get_cached_rdd_ids() - initial_ids)
    gc.enable()


@pytest.mark.slow
def test_only_live_models_hold_cached_blocks(spark, films, count_cached_rdds):
    for _ in range(2):
        model = Auto(engine="spark", objective="ranking", steps=2, members=["unified", "user-knn", "tfidf"]).fit(*films)
    cached_count = count_cached_rdds()
    assert cached_count == 6  # the histories, the text, the vectors, and the state of each member
    results = [model.recommend(users=[user]) for user in (1, 2)] + [model.similar("items"), model.popular()]
    assert count_cached_rdds() == cached_count
    del model
    assert count_cached_rdds() == 0
    assert [result.count() for result in results] == [10, 10, 2400, 10]


@pytest.mark.slow
def test_a_table_outlives_its_model(spark, films):
    memberships = FactorizedSimilarity(engine="spark", objective="ranking", steps=2).fit(films[0]).table("memberships")
    wait_until_released()
    assert to_sorted_pandas(memberships)["user"].nunique() == 300


def test_small_data_is_trained_in_memory(spark, films, caplog):
    initial_job_count = count_started_jobs(spark)
    with caplog.at_level("INFO", "recsys_spark"):
        ItemKNN().fit(films[0])
    assert "Engine: memory" in caplog.text
    assert count_started_jobs(spark) - initial_job_count <= 3


def test_large_request_to_an_in_memory_model_runs_on_spark(spark, films, monkeypatch):
    model = ItemKNN().fit(films[0])
    expected = to_sorted_pandas(model.recommend(history=films[0]))
    initial_job_count = count_started_jobs(spark)
    monkeypatch.setattr(MEMORY_ENGINE_LIMIT, 100)
    actual = to_sorted_pandas(model.recommend(history=films[0]))
    assert count_started_jobs(spark) - initial_job_count > 5
    np.testing.assert_array_equal(actual["item"], expected["item"])


def test_large_data_is_trained_on_spark(spark, films, monkeypatch):
    monkeypatch.setattr(MEMORY_ENGINE_LIMIT, 100)
    assert ItemKNN().fit(films[0]).bundle.data.engine.name == "spark"


@pytest.mark.slow
def test_demo_starts_fewer_than_40_jobs(cli, spark):
    initial_job_count = count_started_jobs(spark)
    status, output = cli("demo")
    assert status == 0, output
    assert count_started_jobs(spark) - initial_job_count < 40
