"""Substitutes and complements, against their formulas in dense NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Auto, Popular, SettingError
from tests.helpers import fit_on_engine, to_sorted_pandas

ITEM_COUNT = 20  # The last item has no interaction.
DAY = 86_400


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    sessions = np.sort(random.integers(0, 60, 240))
    return pd.DataFrame(
        {
            "user": sessions % 25,
            "item": random.integers(0, ITEM_COUNT - 1, len(sessions)),
            "event": random.choice(["view", "purchase"], len(sessions)),
            "timestamp": 1_700_000_000 + DAY * sessions + random.integers(0, 600, len(sessions)),
        }
    )


@pytest.fixture(scope="module")
def catalog():
    items = np.arange(ITEM_COUNT)
    return pd.DataFrame({"item": items, "category_id": items % 4, "price": 1.3**items})


@pytest.fixture(scope="module", params=["memory", "spark"])
def model(spark, request, log, catalog):
    return fit_on_engine(Popular(engine=request.param, memory_budget=4000), log, catalog)


def build_matrix(log, keys, strengths):
    """Return the weighted matrix of `keys` × items."""
    pairs = log.assign(key=keys, strength=strengths).groupby(["key", "item"])[["strength", "timestamp"]].max()
    ages = (log["timestamp"].max() - pairs["timestamp"]) / DAY
    matrix = (pairs["strength"] / np.sqrt(1 + ages / 120)).unstack().reindex(columns=range(ITEM_COUNT)).fillna(0)
    return matrix.to_numpy() / (matrix.to_numpy() > 0).sum(1, keepdims=True) ** 0.25


def compute_similarities(model, relation):
    rows = to_sorted_pandas(model.similar("items", ITEM_COUNT, relation=relation))
    similarities = np.zeros((ITEM_COUNT, ITEM_COUNT))
    similarities[rows["item"], rows["neighbor"]] = rows["similarity"]
    return similarities


def test_substitutes_follow_the_formula(model, log, catalog):
    expected = 0
    for keys in (log["user"], (log["timestamp"] - 1_700_000_000) // DAY):
        matrix = build_matrix(log, keys, 1.0)
        counts = np.square(matrix).sum(0) + 3
        expected += 0.4 * matrix.T @ matrix / np.outer(counts**0.75, counts**0.25)
    log_popularity = np.log1p(model.bundle.data.stats.popularity)
    bins = np.floor(np.log(catalog["price"].to_numpy()) / 0.25)
    closeness = np.maximum(1 - abs(bins[:, None] - bins) / 4, 0)
    is_same_category = np.equal.outer(*[catalog["category_id"].to_numpy()] * 2)
    expected += is_same_category * (0.006 + 0.012 * closeness + 0.03 * log_popularity / log_popularity.max())
    np.fill_diagonal(expected, 0)
    assert_allclose(compute_similarities(model, "substitutes"), expected, rtol=1e-4)


def test_complements_follow_the_formula(model, log, catalog):
    sessions = (log["timestamp"] - 1_700_000_000) // DAY
    matrix = build_matrix(log, sessions, np.where(log["event"] == "purchase", 1, 0.1))
    counts = np.square(matrix).sum(0)
    is_same_category = np.equal.outer(*[catalog["category_id"].to_numpy()] * 2)
    by_category = is_same_category @ matrix.T @ matrix / (is_same_category @ counts + 1)[:, None]
    expected = (matrix.T @ matrix + by_category + 0.01 * counts / counts.sum()) / np.outer(
        counts + 1, (counts + 1) ** 0.3
    )
    actual = compute_similarities(model, "complements")
    assert_allclose(actual, expected * ~is_same_category, rtol=1e-4)
    assert np.count_nonzero(actual[-1]) == 15


def test_auto_defaults_to_substitutes(log, catalog):
    model = Auto().fit_local(log, catalog)
    assert model.similar(3) == model.similar(3, relation="substitutes")


def test_order_ids_separate_the_baskets_of_a_log_without_timestamps():
    log = pd.DataFrame({"user": 1, "order": ["A", "A", "B", "B"] * 2, "item": [1, 4, 2, 3] * 2})
    assert Popular().fit_local(log).similar(1, 1, relation="complements")[0].item == 4


def test_a_new_item_without_a_category_gets_the_complements_of_its_words():
    log = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": [1, 2, 3, 4, 3, 4]})
    items = pd.DataFrame({"item": range(1, 6), "title": ["red tent", "pegs", "camera", "tripod", "blue tent"]})
    neighbors = Auto().fit_local(log, items).similar(5, 1, relation="complements", exclude=[1])
    assert neighbors[0].item == 2


def test_vectors_give_substitutes_for_a_new_item(log):
    angles = np.arange(ITEM_COUNT) / 15
    items = pd.DataFrame({"item": range(ITEM_COUNT), "vector": list(np.c_[np.cos(angles), np.sin(angles)])})
    assert [row.item for row in Auto().fit_local(log, items).similar(19, 12)] == list(range(18, 6, -1))


def test_users_have_no_relation(model):
    with pytest.raises(SettingError, match="applies to similar items"):
        model.similar("users", relation="complements")
