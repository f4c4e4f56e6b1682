"""EASE, ridge regression, the hybrid models, and their use in ensembles."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.stats import entropy

from recsys_spark import Auto, Blend, Ease, InputError, ProfileKNN, Unified
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.contingency import compute_mutual_information, count_joint_states
from recsys_spark.optimization.ridge import solve_ridge
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests import reference
from tests.helpers import (
    create_estimator,
    generate_sparse_matrix,
    to_block,
    to_lists_by_user,
    to_ratings,
    to_sorted_pandas,
)


@pytest.mark.parametrize(("user_discount", "item_penalty"), [(0, 0), (0.4, 0.7)])
def test_ease_matches_per_item_ridge_regression(user_discount, item_penalty):
    rating_matrix = np.clip(3 + generate_sparse_matrix(0, 20, 8, 0.6), 1, 5)
    interactions = np.nan_to_num(reference.compute_weights(rating_matrix))
    discounted = interactions / np.isfinite(rating_matrix).sum(1)[:, None] ** (user_discount / 2)
    expected = np.zeros_like(interactions)
    penalties = 5 * (discounted**2).sum() / np.isfinite(rating_matrix).sum() + item_penalty * (discounted**2).sum(0)
    for item in range(8):
        other_columns = np.delete(discounted, item, 1)
        ridge = np.diag(np.delete(penalties, item))
        weights = np.linalg.solve(other_columns.T @ other_columns + ridge, other_columns.T @ discounted[:, item])
        expected[:, item] = np.delete(interactions, item, 1) @ weights
    settings = {"penalty": 5, "user_discount": user_discount, "item_penalty": item_penalty}
    recommendations = to_sorted_pandas(
        Ease(objective="ranking", memory_budget="6KB", **settings)
        .fit_local(to_ratings(rating_matrix))
        .batch.recommend()
    )
    assert_allclose(recommendations["score"], expected[recommendations["user"], recommendations["item"]], atol=1e-5)


def test_joint_counts_and_mutual_information_match_crosstab():
    levels = np.floor(np.abs(generate_sparse_matrix(0, 2, 200, 0.6)).clip(0, 2.9))
    block = to_block(levels)
    counts = count_joint_states(block.to_csr(), np.array([0, 1, 1]), np.array([1]), block.to_csr(), 3, 200)
    expected = pd.crosstab(*np.nan_to_num(levels[::-1], nan=3)).to_numpy()
    assert_allclose(counts[0], expected)
    information = entropy(expected.sum(0)) + entropy(expected.sum(1)) - entropy(expected.ravel())
    assert compute_mutual_information(counts)[0] == pytest.approx(information)


def test_ridge_matches_closed_form():
    features = generate_sparse_matrix(0, 30, 6, 0.5)
    targets = generate_sparse_matrix(1, 30, 2, 1)
    is_training_row = np.arange(30) < 25
    actual = solve_ridge(
        MemoryEngine().scatter_block(to_block(features), Layout((0, 9, 30), 1)), 6, targets, is_training_row, 2.0
    )
    features = np.nan_to_num(features[is_training_row])
    assert_allclose(
        actual, np.linalg.solve(features.T @ features + 2 * np.eye(6), features.T @ targets[is_training_row]), atol=1e-4
    )


def test_profile_neighbors_need_no_item_in_common():
    items = pd.DataFrame({"item": [1, 2, 3], "text": ["red fox", "red wine", "blue hole"]})
    similar = to_sorted_pandas(
        ProfileKNN().fit_local(pd.DataFrame({"user": [1, 2, 3], "item": [1, 2, 3]}), items).batch.similar("users")
    )
    shared_term_idf = np.log(3 / 2)
    unique_term_idf = np.log(3)
    assert similar["neighbor"].tolist() == [2, 1]
    assert_allclose(
        similar["similarity"], 0.3 * shared_term_idf**2 / (shared_term_idf**2 + unique_term_idf**2), rtol=1e-5
    )


@pytest.mark.parametrize("model", [Unified, Auto])
def test_cold_start_items_are_ranked_by_text(films, model):
    ratings, items = films
    cold_start_items = items[::5]
    fitted_model = (
        model(objective="ranking")
        .fit_local(ratings[~ratings["item"].isin(cold_start_items["item"])], items.drop(cold_start_items.index))
        .batch
    )
    top_items = to_sorted_pandas(fitted_model.recommend(1, items=cold_start_items, candidates=cold_start_items)).merge(
        items
    )
    top_genres = ratings.merge(items).groupby("user")["genre"].agg(lambda genres: genres.mode()[0])
    assert (top_items.set_index("user")["genre"] == top_genres).mean() > 0.8


def test_blend_finds_neighbors_of_cold_start_item(films):
    ratings, items = films
    model = Blend(members=["item-knn"], objective="ranking").fit_local(ratings.query("item != 1"), items).batch
    neighbor_genres = items.set_index("item")["genre"][to_lists_by_user(model.similar("items", 5), "neighbor")[1]]
    assert neighbor_genres.tolist() == [items["genre"][0]] * 5


def test_scoped_setting_applies_to_one_member(films):
    blend = (
        Blend(members=["ease", "item-knn"], neighbors=7, ease={"penalty": 3}, objective="ranking")
        .fit_local(films[0])
        .batch
    )
    members = blend.bundle.primary_model.members
    assert members["ease"].settings.penalty == 3
    assert [member.settings.neighbors for member in members.values()] == [7, 7]


def test_unknown_blend_member_raises_with_suggestion():
    with pytest.raises(InputError, match="Did you mean 'ease'"):
        Blend(members=["eas"])


def test_saved_choices_reproduce_trend_aware_recommendations(cli, tmp_path):
    sample = generate_shop(users=1000)
    sample.log.to_csv(tmp_path / "log.csv")
    inputs = ["--ratings", tmp_path / "log.csv", "--set", f"events={str(EVENTS).replace(':', '=')}"]
    assert cli("run", *inputs, "--set", "trend_half_life=2", "--out", tmp_path / "first")[0] == 0
    assert pd.read_parquet(tmp_path / "first/popular")["item"][0] == sample.trending
    status, stderr = cli("run", *inputs, "--config", tmp_path / "first/model/choices.toml", "--out", tmp_path / "again")
    assert status == 0
    assert "Validate" not in stderr
    assert to_lists_by_user(pd.read_parquet(f"{tmp_path}/first/recommendations")) == to_lists_by_user(
        pd.read_parquet(f"{tmp_path}/again/recommendations")
    )


def test_auto_selects_short_half_life_under_popularity_drift():
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 100, 6000)
    log = pd.DataFrame({"user": rng.integers(0, 400, 6000), "item": (days + rng.normal(0, 8, 6000)).astype(int)})
    log.loc[0, "item"] = 3
    days[0] = 465  # a mistyped year
    fitted_model = (
        Auto(members=["item-knn"]).fit_local(log.assign(timestamp=1.7e9 + days * 86_400)).batch.bundle.primary_model
    )
    assert fitted_model.half_life <= 14
    assert fitted_model.get_popularity().order[0] > fitted_model.data.items.find_indices(pa.array([80]))[0]


@pytest.mark.parametrize("name", ["auto", "factorized-similarity", "cluster-bayes", "ease", "user-knn"])
def test_users_without_common_items_get_fallback_rows(name):
    disjoint_interactions = pd.DataFrame({"user": np.arange(750) // 25, "item": np.arange(750)})
    assert set(
        to_sorted_pandas(create_estimator(name).fit_local(disjoint_interactions).batch.recommend())["source"]
    ) == {"fallback"}
