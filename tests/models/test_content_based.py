"""The content-based models, compared with worked examples and dense references."""

import numpy as np
import pandas as pd
import pytest
from chispa import assert_approx_df_equality
from numpy.testing import assert_allclose

from recsys_spark import InputError, NaiveBayes, TfIdf
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.winnow import train_winnow
from recsys_spark.optimization.loss import Examples
from recsys_spark.optimization.network import Network, OutputLoss
from tests import reference
from tests.helpers import (
    compute_finite_differences,
    create_estimator,
    generate_sparse_matrix,
    load_local,
    to_block,
    to_lists_by_user,
    to_sorted_pandas,
)

ITEMS = pd.DataFrame({"item": [1, 2, 3, 4], "text": ["Red red fox", "red wine", "fox hole", "blue hole"]})
CLICKS = pd.DataFrame({"user": ["ann", "ann"], "item": [1, 4]})
EXACT_TERM_SETTINGS = {"language": "none", "profile_terms": "all"}


@pytest.fixture(scope="module")
def tfidf_model():
    return TfIdf(**EXACT_TERM_SETTINGS).fit_local(CLICKS, ITEMS).batch


def test_tfidf_tables_match_worked_example(spark, tfidf_model):
    ln2 = float(np.log(2))
    vectors = [(1, "red", ln2), (1, "fox", ln2 / 2), (2, "red", ln2), (2, "wine", 2 * ln2)]
    vectors += [(3, "fox", ln2), (3, "hole", ln2), (4, "blue", 2 * ln2), (4, "hole", ln2)]
    profile = [("ann", "red", ln2 / 2), ("ann", "fox", ln2 / 4), ("ann", "blue", ln2), ("ann", "hole", ln2 / 2)]
    for name, rows, key in (("item_vectors", vectors, "item long"), ("user_profiles", profile, "user string")):
        expected = spark.createDataFrame(rows, f"{key}, term string, weight double")
        assert_approx_df_equality(spark.createDataFrame(tfidf_model.table(name)), expected, 1e-6, ignore_row_order=True)


def test_tfidf_scores_are_cosines(tfidf_model):
    # In units of ln 2 / 4 the profile is (red 2, fox 1, blue 4, hole 2), of length 5.
    scores = to_sorted_pandas(tfidf_model.recommend())["score"]
    assert_allclose(scores, [3 / 5 / np.sqrt(2), 2 / 5 / np.sqrt(5)], rtol=1e-6)


def test_tfidf_reasons_name_terms_and_source_items(tfidf_model):
    reasons = tfidf_model.explain("ann", 3)
    assert reasons[["reason", "via"]].to_numpy().tolist() == [["hole", (4,)], ["fox", (1,)]]


def test_tfidf_matches_dense_reference_on_many_blocks(films):
    ratings = films[0].query("user <= 40")
    items = films[1][["item", "plot"]]
    words = items.set_index("item")["plot"].str.split().explode()
    counts = pd.crosstab(words.index, words).to_numpy()
    vectors = counts / counts.max(1, keepdims=True) * np.log(len(counts) / (counts > 0).sum(0))
    rating_matrix = (
        ratings.pivot(index="user", columns="item", values="rating").reindex(columns=items["item"]).to_numpy()
    )
    profiles = np.nan_to_num(reference.compute_weights(rating_matrix)) @ vectors
    cosines = profiles @ vectors.T / np.outer(np.linalg.norm(profiles, axis=1), np.linalg.norm(vectors, axis=1))
    recommendations = to_sorted_pandas(
        TfIdf(objective="ranking", memory_budget="1MB", **EXACT_TERM_SETTINGS)
        .fit_local(ratings, items)
        .batch.recommend(5)
    )
    assert_allclose(
        recommendations["score"], -np.sort(-np.where(np.isnan(rating_matrix), cosines, -1))[:, :5].ravel(), rtol=1e-5
    )


def test_naive_bayes_matches_formula():
    ratings = CLICKS.assign(rating=[5, 1])
    recommendations = to_sorted_pandas(
        NaiveBayes(smoothing=2, objective="ranking", **EXACT_TERM_SETTINGS).fit_local(ratings, ITEMS).batch.recommend()
    )
    item_vectors = np.array([[1 + np.log(2), 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 1, 1]])
    item_vectors /= np.linalg.norm(item_vectors, axis=1, keepdims=True)
    liked, disliked = (counts + 2 * item_vectors.mean(0) for counts in (item_vectors[0], 0.25 * item_vectors[3]))
    assert_allclose(
        recommendations["score"],
        item_vectors[1:3] @ np.log(liked / liked.sum() / (disliked / disliked.sum())),
        rtol=1e-5,
    )


def test_winnow_updates_only_on_misclassification():
    vectors = to_block(np.array([[1, np.nan], [1, 1]])).to_csr()
    # The first example promotes to 2 − 1/2, the second meets the margin, and the negative halves both weights.
    _, cols, net_weights = train_winnow(
        np.array([0, 3]), np.array([0, 0, 1]), np.array([1, 1, -1], "f4"), vectors, 2, 1.0, 1.0, 1, 2
    )
    assert dict(zip(cols, net_weights, strict=True)) == {0: 0, 1: -1.5}


def test_network_gradients_match_finite_differences():
    item_vectors = np.abs(generate_sparse_matrix(0, 6, 5, 0.9))
    targets = np.abs(generate_sparse_matrix(1, 4, 6, 0.5))
    rng = np.random.default_rng(0)
    params = {"weights": rng.normal(size=(5, 3)).astype("f4"), "bias": rng.normal(size=3).astype("f4")}

    def compute_loss(weights, bias):
        activations = np.nan_to_num(item_vectors) @ weights + bias
        activations /= np.linalg.norm(activations, axis=1, keepdims=True)
        users = np.nan_to_num(targets) @ activations @ np.linalg.inv(activations.T @ activations + 0.5 * np.eye(3))
        return (((users @ activations.T - np.nan_to_num(targets)) ** 2).sum() + 0.5 * (users**2).sum()) / 2

    texts = MemoryEngine().scatter_block(to_block(item_vectors), Layout((0, 2, 6), 1))
    network = Network(params, texts, np.ones(6, bool), np.zeros(6, bool), 0.5)
    batch = np.ones(6, "f4")
    layer = network.compute_context(params, ())
    result = OutputLoss().evaluate(
        Examples(to_block(targets), to_block(targets).take_first_entries(0)), {}, layer, batch
    )
    gradients = network.compute_gradients(layer, result.context_gradients, batch)
    assert result.loss == pytest.approx(compute_loss(**params), rel=1e-4)
    assert_allclose(
        gradients["weights"],
        compute_finite_differences(lambda perturbed: compute_loss(perturbed, params["bias"]), params["weights"]),
        atol=1e-3,
    )
    assert_allclose(
        gradients["bias"],
        compute_finite_differences(lambda perturbed: compute_loss(params["weights"], perturbed), params["bias"]),
        atol=1e-3,
    )


@pytest.mark.parametrize("name", ["tfidf", "naive-bayes", "winnow"])
def test_single_implicit_user_gets_items_of_same_genre(films, name):
    westerns = films[1].query("genre == 'Western'")["item"]
    recommendations = to_lists_by_user(
        create_estimator(name).fit_local(pd.DataFrame({"user": 1, "item": westerns[:5]}), films[1]).batch.recommend(5)
    )
    assert len(recommendations[1]) == 5
    assert set(recommendations[1]) <= set(westerns[5:])


@pytest.mark.parametrize("name", ["tfidf", "naive-bayes", "winnow", "neural"])
def test_saved_model_scores_cold_start_items(films, tmp_path, name):
    ratings, items = films
    create_estimator(name, objective="ranking").fit_local(ratings, items).save(tmp_path / "m")
    duplicates = items[:60].assign(item=items["item"] + 1000)
    recommendations = to_sorted_pandas(load_local(tmp_path / "m").recommend(300, items=duplicates, users=ratings[:1]))
    scores = recommendations.query("source != 'fallback'").set_index("item")["score"]
    originals = scores[scores.index <= 60]
    assert len(originals) > 10
    assert_allclose(scores[originals.index + 1000], originals, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def irregular_table_model(spark):
    """Return a model of an item table with duplicate ids, list columns and missing values."""
    items = spark.createDataFrame(
        [
            (1, "Sci-Fi|Action", ["Tom Hanks"], "17"),
            (1, "Action", None, "4"),
            (2, None, [], "9"),
            (3, "Drama", ["x"], ""),
        ],
        "movieId long, genres string, cast array<string>, price string",
    )
    return TfIdf().fit(pd.DataFrame({"user": 1, "item": [1, 99]}), items)


def test_list_columns_of_duplicate_items_are_merged(irregular_table_model):
    item_vectors = to_sorted_pandas(irregular_table_model.table("item_vectors"))
    vectors = item_vectors.query("item == 1").set_index("term")["weight"] / np.log(2)
    assert vectors.to_dict() == pytest.approx({"action": 1, "sci-fi": 0.5, "tom hanks": 0.5})


def test_items_without_common_terms_are_fallback_rows(irregular_table_model):
    assert to_sorted_pandas(irregular_table_model.recommend())["source"].tolist() == ["fallback"] * 2


def test_tfidf_requires_item_text():
    with pytest.raises(InputError, match="needs item text"):
        TfIdf().fit_local(CLICKS)


def test_item_table_without_matching_ids_is_rejected():
    with pytest.raises(InputError, match="shares no item with the ratings"):
        TfIdf().fit_local(CLICKS, pd.DataFrame({"item": list("abcde"), "text": "x"}))
