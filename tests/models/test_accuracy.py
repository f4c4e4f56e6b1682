"""Pins what training produces: each model's accuracy on a seeded sample. Update a figure only with a reason."""

import numpy as np
import pytest

from recsys_spark.models.registry import MODELS
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.helpers import create_estimator, to_sorted_pandas

TOLERANCE = 0.02
RATINGS_NDCG_AND_RMSE = {
    "popular": (0.0928, 0.8052),
    "user-knn": (0.4074, 0.7213),
    "item-knn": (0.3948, 0.7129),
    "learned-similarity": (0.3985, 0.7213),
    "factorized-similarity": (0.4053, 0.7213),
    "cluster-bayes": (0.4068, 0.7765),
    "bayes-net": (0.3843, 0.7763),
    "ease": (0.3998, 0.7778),
    "spectral": (0.3883, 0.7674),
    "tfidf": (0.1846, 0.6991),
    "naive-bayes": (0.2067, 0.6991),
    "winnow": (0.1809, 0.6991),
    "neural": (0.2079, 0.6991),
    "kernel-ridge": (0.2045, 0.7595),
    "embedding": (0.1561, 0.7617),
    "enriched-tfidf": (0.1899, 0.6991),
    "profile-knn": (0.4009, 0.7145),
    "unified": (0.4059, 0.7196),
    "blend": (0.4017, 0.6496),
    "auto": (0.4156, 0.6305),
}
EVENT_LOG_NDCG = {"buy-again": 0.1665, "next-item": 0.2106, "auto": 0.2470}


def compute_ndcg(recommendations, relevant):
    discounts = 1 / np.log2(np.arange(10) + 2)
    hits = recommendations.merge(relevant, on=["user", "item"])
    ideal = relevant.groupby("user").size().map(lambda count: discounts[:count].sum())
    gains = hits.assign(gain=discounts[hits["rank"] - 1]).groupby("user")["gain"].sum()
    return (gains.reindex(ideal.index, fill_value=0) / ideal).mean()


def measure_on_ratings(name, ratings, items):
    is_test = np.random.default_rng(0).random(len(ratings)) < 0.2
    model, test = create_estimator(name).fit_local(ratings[~is_test], items).batch, ratings[is_test]
    errors = to_sorted_pandas(model.predict(test)).merge(test, on=["user", "item"]).eval("prediction - rating")
    return compute_ndcg(to_sorted_pandas(model.recommend()), test[test["rating"] >= 4]), np.sqrt((errors**2).mean())


def measure_on_event_log(name):
    log = generate_shop(users=1500).log
    is_test = log["timestamp"] > log["timestamp"].quantile(0.8)
    model = create_estimator(name, events=EVENTS, seen=[]).fit_local(log[~is_test]).batch
    return compute_ndcg(to_sorted_pandas(model.recommend()), log.loc[is_test, ["user", "item"]].drop_duplicates())


def test_every_model_has_a_pinned_figure():
    assert RATINGS_NDCG_AND_RMSE.keys() | EVENT_LOG_NDCG.keys() == MODELS.keys()


@pytest.mark.parametrize("name", RATINGS_NDCG_AND_RMSE)
def test_accuracy_on_ratings_is_unchanged(films, name):
    assert measure_on_ratings(name, *films) == pytest.approx(RATINGS_NDCG_AND_RMSE[name], rel=TOLERANCE)


@pytest.mark.parametrize("name", EVENT_LOG_NDCG)
def test_accuracy_on_an_event_log_is_unchanged(name):
    assert measure_on_event_log(name) == pytest.approx(EVENT_LOG_NDCG[name], rel=TOLERANCE)
