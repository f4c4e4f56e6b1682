"""Item attributes and vectors: how they are read, and how models use them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Auto, Embedding, InputError, KernelRidge
from tests.helpers import to_matrix, to_sorted_pandas


@pytest.fixture(scope="module")
def mixed_items_path(films, tmp_path_factory):
    items = films[1].assign(
        price=["n/a", "6.5E+00", *range(238)], brand_id=films[1]["item"] % 5, added=pd.Timestamp("2026-01-01")
    )
    items["vector"] = items["vector"].map(lambda values: str(values.tolist()))
    path = tmp_path_factory.mktemp("items") / "items.csv"
    items.to_csv(path, index=False)
    return path


def test_item_columns_are_read_by_inferred_type(films, mixed_items_path, caplog):
    with caplog.at_level("INFO", "recsys_spark"):
        data = Auto(members=["tfidf"], objective="ranking").fit_local(films[0], mixed_items_path).batch.bundle.data
    expected_types = (
        "genre (category), plot (text), vector (vector), price (number), brand_id (category), added (not read)"
    )
    assert expected_types in caplog.text
    assert_allclose(data.item_features.attributes.values[:3, 0], [np.nan, 6.5, 0])
    assert len(data.text.terms) < 200


@pytest.mark.parametrize(
    ("vector", "message"), [([1.0], "vectors of unequal length"), ([np.nan] * 6, "vector with NaN")]
)
def test_invalid_vectors_are_rejected(films, vector, message):
    with pytest.raises(InputError, match=message):
        Embedding().fit_local(films[0], films[1].assign(vector=[vector, *films[1]["vector"][1:]]))


@pytest.mark.parametrize("estimator", [Embedding, KernelRidge])
def test_ridge_scores_of_cold_start_items_equal_dense_regression(films, estimator):
    clicks = films[0].query("item <= 230")[["user", "item"]]
    items = films[1]
    model = estimator(language="none").fit_local(clicks, items[:230]).batch
    vectors = np.stack(items["vector"])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    kernel = vectors @ vectors.T
    if estimator is KernelRidge:
        text = np.nan_to_num(to_matrix(model.with_items(items).bundle.data.text.get_unit_vectors().collect(), 300))
        kernel = (kernel + text @ text.T) / 2
    history = np.isin(np.arange(1, 231), clicks.query("user == 1")["item"])
    expected = history @ np.linalg.solve(kernel[:230, :230] + 3 * np.eye(230), kernel[:230, 230:])
    actual = to_sorted_pandas(model.recommend(users=[1], items=items[230:], candidates=range(231, 241)))
    assert_allclose(actual.sort_values("item")["score"], expected, atol=1e-4)


def test_ranker_learns_price_preference():
    rng = np.random.default_rng(0)
    prices = rng.permutation(3000).astype(float)
    budgets = rng.integers(100, 2900, 2000).repeat(6)
    purchased_items = np.argsort(prices)[budgets + rng.integers(-100, 100, 12_000)]
    log = pd.DataFrame({"user": np.arange(12_000) // 6, "item": purchased_items})
    model = (
        Auto(members=["item-knn"], ranker="trees")
        .fit_local(log, pd.DataFrame({"item": range(3000), "price": prices}))
        .batch
    )
    reasons = model.explain(0, n=5).query("kind == 'attribute'")
    assert set(reasons["reason"]) == {"price near this user's usual"}
    assert (reasons["share"] > 0).all()
