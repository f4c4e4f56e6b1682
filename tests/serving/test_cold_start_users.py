"""Users without a history are served from their attributes."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import Auto, InputError, ItemKNN
from tests.helpers import to_lists_by_user, to_sorted_pandas
from tests.serving.helpers import get_items, save_and_open


@pytest.fixture(scope="module")
def club_data():
    """Return a log and user attributes. Each club has its own 20 items, and users 400 and 401 have no history."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user": range(402), "club": ["red", "blue"] * 201, "age": rng.integers(20, 70, 402)})
    log = pd.DataFrame({"user": np.arange(2000) // 5}).eval("item = user % 2 * 20")
    log["item"] += rng.integers(0, 20, 2000)
    return log, users


@pytest.fixture(scope="module", params=["memory", "spark"])
def model(spark, club_data, request):
    log, users = club_data
    return Auto(members=["item-knn", "attributes"], engine=request.param).fit(log, user_attributes=users)


@pytest.fixture(scope="module")
def recommendations(model):
    return to_sorted_pandas(model.recommend(5))


def test_cold_start_users_get_the_items_of_their_club(recommendations):
    cold_start_rows = recommendations.query("user >= 400")
    assert (cold_start_rows["item"] // 20 == cold_start_rows["user"] % 2).all()
    assert set(cold_start_rows["source"]) == {"attributes"}


def test_cold_start_scores_are_below_model_scores(recommendations):
    min_model_score = recommendations.query("source == 'auto'")["score"].min()
    assert recommendations.query("user >= 400")["score"].max() < min_model_score


def test_explanation_names_the_attribute(model):
    assert "club: blue" in set(model.explain(401, n=1)["reason"])
    assert "club: blue" in set(model.explain(401, 25)["reason"])


def test_request_attributes_add_a_user(model, club_data):
    _, users = club_data
    lists = to_lists_by_user(model.recommend(5, user_attributes=users[-1:].assign(user=900)))
    assert len(lists) == 403
    assert lists[900] == lists[401]


def test_single_request_with_attributes_equals_batch(model, club_data, recommendations, tmp_path):
    _, users = club_data
    rows = save_and_open(model, tmp_path).recommend(n=5, attributes={"Club": "Blue", "age": users["age"][401]})
    assert get_items(rows) == recommendations.query("user == 401")["item"].tolist()


def test_attributes_without_a_known_user_are_rejected(club_data):
    log, users = club_data
    with pytest.raises(InputError, match="shares no user"):
        ItemKNN().fit_local(log, user_attributes=users.assign(user=users["user"] + 1000))
