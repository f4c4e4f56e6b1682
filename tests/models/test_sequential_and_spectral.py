"""buy-again, next-item, spectral and the kNN discounts, compared with their formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Blend, BuyAgain, InputError, ItemKNN, NextItem, Spectral, UserKNN, load, open_model
from recsys_spark.dataset.users import UserBatch
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.ensemble.sequence_features import compute_basket_features
from tests.helpers import select_best_columns, to_sorted_pandas

DAY = 86_400
START = 19_000 * DAY


def compute_score_matrix(model, user_count, item_count, **settings):
    recommendations = to_sorted_pandas(model.recommend(item_count, **settings)).query("source != 'fallback'")
    matrix = np.zeros((user_count, item_count))
    matrix[recommendations["user"], recommendations["item"]] = recommendations["score"]
    return matrix


@pytest.fixture(scope="module")
def buy_again_model():
    rows = [("tea", 0), ("tea", 0), ("tea", 48), ("jam", 60)]
    log = pd.DataFrame([(1, item, START + day * DAY) for item, day in rows], columns=["user", "item", "timestamp"])
    return BuyAgain(seen=[]).fit_local(log).batch


def test_buy_again_sums_time_decay_over_distinct_days(buy_again_model):
    scores = to_sorted_pandas(buy_again_model.recommend(2))["score"]
    assert scores.tolist() == pytest.approx([0.5 + 2**-0.2, 1])


def test_buy_again_reason_states_count_and_recency(buy_again_model):
    assert buy_again_model.explain(1, "tea")["reason"].tolist() == ["chosen 2 times, last 12 days ago"]


@pytest.mark.parametrize("scoring", ["linear", "log", "lift"])
def test_next_item_matches_formula(scoring):
    rng = np.random.default_rng(0)
    user_count = 12
    item_count = 15
    log = pd.DataFrame(
        {
            "user": np.arange(120) % user_count,
            "item": np.arange(120) * 7 % 11 + rng.integers(0, 5, 120),
            "step": rng.integers(0, 6, 120),
        }
    )
    log = log.drop_duplicates().assign(timestamp=lambda rows: START + rows["step"])
    log["step"] = log.groupby("user")["step"].rank("dense")
    counts = np.zeros((item_count, item_count))
    profiles = np.zeros((user_count, item_count))
    for user, user_events in log.groupby("user"):
        for source in user_events.itertuples():
            profiles[user, source.item] += (1 + user_events["step"].max() - source.step) ** -1.5
            for target in user_events.drop(source.Index).itertuples():
                if abs(gap := target.step - source.step) <= 3:
                    counts[source.item, target.item] += 2 if gap == 0 else 1 / gap if gap > 0 else -0.3 / gap
    smoothed_counts = np.bincount(log.drop_duplicates(["user", "item"])["item"], minlength=item_count) + 3.0
    transitions = {
        "linear": counts / np.outer(smoothed_counts**0.6, smoothed_counts**0.3),
        "log": np.log1p(counts),
        "lift": np.log1p(counts * np.sqrt(smoothed_counts.mean() / smoothed_counts)),
    }
    estimator = NextItem(window=3, fade=1.5, scoring=scoring, seen=[], memory_budget=2000)
    model = estimator.fit_local(log.drop(columns="step")).batch
    assert_allclose(
        compute_score_matrix(model, user_count, item_count),
        profiles @ transitions[scoring],
        rtol=1e-4,
    )


def test_next_item_depends_on_history_order(tmp_path):
    steps = np.tile(np.arange(4), 200)
    log = pd.DataFrame(
        {"user": np.arange(800) // 4, "item": (np.arange(800) // 4 + steps) % 40, "timestamp": START + steps}
    )
    NextItem().fit_local(log).save(tmp_path / "model")
    model = open_model(tmp_path / "model")
    assert [model.recommend(history=items, n=1)[0].item for items in ([5, 20], [20, 5])] == [21, 6]


def test_next_item_requires_timestamps():
    with pytest.raises(InputError, match="needs the order of events"):
        NextItem().fit_local(pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 2, 3]}))


@pytest.mark.parametrize("fade", [0, 0.8])
def test_spectral_matches_dense_filter(fade):
    rng = np.random.default_rng(0)
    interactions = (rng.random((60, 18)) < np.where(np.arange(60)[:, None] % 3 == np.arange(18) % 3, 0.9, 0.05)).astype(
        float
    )
    counts = interactions.sum(0)
    (users, items) = np.nonzero(interactions)
    singular_vectors = np.linalg.svd(interactions / interactions.sum(1)[:, None] ** 0.35 / counts**0.4)[2][:3].T
    steps_back = interactions.sum(1)[:, None] - interactions.cumsum(1)
    expected = (
        interactions * (1 + steps_back) ** -fade / counts**0.4 @ singular_vectors @ singular_vectors.T * counts**0.3
    )
    expected = np.maximum(expected, 0)  # An item with a negative score is left to the fallback.
    log = pd.DataFrame({"user": users, "item": items, "timestamp": START + items})
    assert_allclose(
        compute_score_matrix(Spectral(rank=3, seen=[], fade=fade).fit_local(log).batch, 60, 18), expected, atol=0.01
    )


@pytest.mark.parametrize("side", ["users", "items"])
def test_knn_discounts_popular_items_and_active_users(side):
    interactions = (np.random.default_rng(0).random((20, 20)) < 0.4).astype(float)
    clicks = pd.DataFrame(dict(zip(("user", "item"), np.nonzero(interactions), strict=True)))
    discounts = {"item_discount": 0.5, "user_discount": 1.0}
    rows, (row_discount, column_discount) = (
        (interactions, (1.0, 0.5)) if side == "users" else (interactions.T, (0.5, 1.0))
    )
    vectors = rows * rows.sum(0) ** (-column_discount / 2)
    vectors *= (rows.sum(1) ** (-row_discount / 2) / np.linalg.norm(vectors, axis=1))[:, None]
    expected = vectors[0] @ vectors[1:].T
    model = (UserKNN if side == "users" else ItemKNN)(shrinkage=0, **discounts).fit_local(clicks).batch
    neighbors = to_sorted_pandas(model.similar(side, 3)).query(f"{side[:-1]} == 0").sort_values("rank")
    assert_allclose(neighbors["similarity"], expected[select_best_columns(expected, 3)], rtol=1e-5)


@pytest.fixture(scope="module", params=["memory", "spark"])
def saved_models(spark, request, tmp_path_factory):
    """Return one saved buy-again model, loaded for batch serving and for online serving."""
    engine = request.param
    tmp_path = tmp_path_factory.mktemp("buy_again")
    log = pd.DataFrame({"user": [1, 1, 1, 2, 2], "item": list("aabbc"), "timestamp": START + DAY * np.arange(5)})
    BuyAgain(seen=[], engine=engine).fit(log).save(tmp_path / "model")
    return load(spark, tmp_path / "model", engine=engine), open_model(tmp_path / "model")


def test_saved_buy_again_recommends_equally_in_batch_and_online(saved_models):
    batch_model, online_model = saved_models
    assert to_sorted_pandas(batch_model.recommend(3)).query("user == 1")["item"].tolist() == list("abc")
    assert [row.item for row in online_model.recommend(1, 3)] == list("abc")


def test_saved_buy_again_scores_new_history(saved_models):
    batch_model, _ = saved_models
    history = pd.DataFrame({"user": 9, "item": ["c", "new"]})
    assert to_sorted_pandas(batch_model.recommend(1, history=history))["item"].tolist() == ["c"]


def test_saved_buy_again_finds_equal_similar_items_in_batch_and_online(saved_models):
    batch_model, online_model = saved_models
    assert to_sorted_pandas(batch_model.similar("items")).query("item == 'a'")["neighbor"].tolist() == ["b"]
    assert [row.item for row in online_model.similar("a")] == ["b"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, []), ({"min_neighbor_items": 2}, ["near a"]), ({"min_neighbor_items": 2, "fade": 1}, ["near b"])],
)
def test_user_knn_chooses_neighbors_by_length_and_recency(settings, expected):
    histories = {1: ["a", "b"], 2: ["a"], 3: ["a", "near a"], 4: ["b", "near b"]}
    rows = [(user, item, START + step) for user, items in histories.items() for step, item in enumerate(items)]
    model = UserKNN(neighbors=1, **settings).fit_local(pd.DataFrame(rows, columns=["user", "item", "timestamp"]))
    assert [row.item for row in model.recommend(1) if row.source == "user-knn"] == expected


@pytest.mark.parametrize("has_categories", [True, False])
def test_category_leaders_scores_the_root_of_the_category_share(has_categories):
    log = pd.DataFrame({"user": [1, 2, 3, 4, 5], "item": [1, 2, 2, 2, 3], "timestamp": START})
    items = pd.DataFrame({"item": [1, 2, 3], "category": ["a", "a", "b"]}) if has_categories else None
    bundle = Blend(members=["category-leaders"]).fit_local(log, items).bundle
    context = bundle.primary_model.members["category-leaders"].create_context(UserBatch.from_dataset(bundle.data))
    scores = context.retrieve_top_k(3, bundle.data.histories.map(Mask.allow_all)).collect().slice_rows(0, 1)
    assert scores.entry_values["value"].tolist() == pytest.approx([0.75**0.5, 0.5] if has_categories else [])


def test_basket_features_count_in_baskets():
    times = np.array([0, 0, 1, 2, 2, 3, 4.0])
    events = Block.from_single_row(np.int32([7, 8, 8, 7, 7, 8, 8])).with_entry_values(time=times)
    features = compute_basket_features(events, Block.from_single_row(np.int32([7, 9])))
    expected = {
        "steps since": 2,
        "share of steps": 2 / 6,
        "share of steps since first": 2 / 7,
        "decayed share of steps": (0.85**2 + 0.85**4) / sum(0.85**step for step in range(5)),
        "steps overdue": 3 / 2,
        "in last 3 steps": 1,
        "in last 10 steps": 2,
    }
    assert {key.name: values[0] for key, values in features.items()} == pytest.approx(expected)
    assert {values[1] for values in features.values()} == {-1}
