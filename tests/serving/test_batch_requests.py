"""Batch requests: candidates, histories, exploration and the fallback."""

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality

from recsys_spark import InputError, ItemKNN, Popular, UserKNN
from tests.helpers import to_lists_by_user, to_sorted_pandas


def test_popular_sums_weights_and_breaks_ties_by_id(spark):
    ratings = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": [10, 9, 2, 5, 5], "rating": [5, 5, 5, 1, 1]})
    expected = [(3, item, rank + 1, 1.0, "popular") for rank, item in enumerate([2, 9, 10])]
    schema = "user long, item long, rank int, score double, source string"
    assert_df_equality(Popular().fit(ratings).recommend().where("user = 3"), spark.createDataFrame(expected, schema))


@pytest.fixture(scope="module")
def model(films):
    return UserKNN().fit_local(films[0]).batch


@pytest.fixture(scope="module")
def full_ranking(model):
    return to_sorted_pandas(model.recommend(240))


def test_candidates_are_masked_before_the_top_k(model, full_ranking):
    candidates = pd.DataFrame({"item": [*range(1, 240, 20), 9999]})
    expected = full_ranking[full_ranking["item"].isin(candidates["item"])].groupby("user")["item"].apply(list)
    assert to_lists_by_user(model.recommend(20, candidates=candidates)) == {
        user: [*items, 9999] for user, items in expected.items()
    }


def test_candidate_pairs_are_reranked(model, full_ranking):
    pairs = full_ranking.query("user < 5").sample(60, random_state=0).sort_values("rank")
    expected = pairs.groupby("user").head(5).groupby("user")["item"].apply(list).to_dict()
    assert to_lists_by_user(model.recommend(5, candidates=pairs[["user", "item"]])) == expected


@pytest.fixture(scope="module")
def history(films):
    return films[0].query("user == 7")


def test_history_equal_to_the_stored_one_gives_the_same_list(model, history, full_ranking):
    expected = full_ranking.query("user == 7")["item"][:10].tolist()
    assert to_lists_by_user(model.recommend(history=history)) == {7: expected}


def test_stored_history_is_not_its_users_neighbor(model, history):
    neighbors = set(model.explain(7, history=history).query("kind == 'user'")["reason"])
    assert neighbors
    assert 7 not in neighbors


def test_history_replaces_the_stored_seen_items(model, history):
    recommended = set(to_lists_by_user(model.recommend(240, history=history[:3]))[7])
    assert set(history["item"][3:]) <= recommended
    assert recommended.isdisjoint(history["item"][:3])


def test_basket_may_lack_ratings_and_contain_unknown_items(films):
    ratings, items = films
    westerns = items.query("genre == 'Western'")["item"].tolist()
    basket = pd.DataFrame({"basket": "b1", "item": [*westerns[:3], 9999]})
    lists = to_lists_by_user(ItemKNN().fit_local(ratings).batch.recommend(5, history=basket))
    assert list(lists) == ["b1"]
    assert len(lists["b1"]) == 5
    assert set(lists["b1"]) <= set(westerns[3:])


@pytest.fixture(scope="module")
def explored(model):
    return to_sorted_pandas(model.recommend(exploration=0.2))


def test_exploration_takes_every_fifth_rank(explored):
    ranks = explored.query("source == 'exploration'").groupby("user")["rank"]
    assert (ranks.max() - ranks.min()).tolist() == [5] * 300


def test_exploration_samples_from_outside_the_top_k(explored, full_ranking):
    sampled = explored.query("source == 'exploration'").merge(full_ranking, on=["user", "item"])
    assert len(sampled) == 600
    assert (sampled["rank_y"] > 10).all()


def test_exploration_is_independent_of_other_users(model, explored):
    lists = to_lists_by_user(model.recommend(users=pd.DataFrame({"user": [42]}), exploration=0.2))
    assert lists[42] == explored.query("user == 42")["item"].tolist()


def test_exploration_depends_on_the_seed(model, explored):
    lists = to_lists_by_user(model.recommend(users=pd.DataFrame({"user": [42]}), exploration=0.2, seed=1))
    assert lists[42] != explored.query("user == 42")["item"].tolist()


def test_prediction_is_the_sum_of_neighbor_and_baseline_contributions(model):
    reasons = model.explain(1, 5, rank_by="prediction")
    predicted = model.predict(pd.DataFrame({"user": [1], "item": [5]}))["prediction"][0]
    assert {"user", "baseline"} <= set(reasons["kind"])
    assert np.isclose(reasons["share"].sum(), predicted, atol=1e-4)


def test_similar_items_are_restricted_to_candidates(model):
    similar = to_lists_by_user(model.similar("items", 2, candidates=pd.DataFrame({"item": [1, 2, 3]})), "neighbor")
    assert len(similar) > 200
    assert set().union(*similar.values()) == {1, 2, 3}


def test_request_cannot_override_a_training_setting(model):
    with pytest.raises(InputError, match="fixed when this model was trained"):
        model.recommend(neighbors=3)


def test_ranking_only_model_rejects_predict(films):
    with pytest.raises(InputError, match=r"trained with objective=ranking"):
        Popular(objective="ranking").fit_local(films[0]).batch.predict(films[0])


def test_batch_of_only_unknown_users_gets_the_fallback(model):
    recommendations = to_sorted_pandas(model.recommend(2, users=pd.DataFrame({"user": range(9000, 9006)})))
    assert recommendations["source"].tolist() == ["fallback"] * 12


def test_unknown_candidate_in_the_history_is_seen(model):
    history = pd.DataFrame({"user": 1, "item": [1, 9998]})
    candidates = pd.DataFrame({"user": 1, "item": [2, 9998, 9999]})
    assert to_lists_by_user(model.recommend(history=history, candidates=candidates)) == {1: [2, 9999]}
