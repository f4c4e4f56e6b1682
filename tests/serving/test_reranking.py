"""Boosts and diversity."""

import pandas as pd
import pytest

from recsys_spark import InputError, TfIdf
from tests.helpers import create_estimator, to_lists_by_user, to_sorted_pandas
from tests.serving.helpers import get_items, save_and_open

BOOST_FACTORS = {item: 0.2 + item % 7 for item in range(1, 200)}


@pytest.fixture(scope="module", params=["popular", "item-knn", "factorized-similarity"])
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(films, model_name):
    return create_estimator(model_name, objective="ranking").fit_local(films[0]).batch


@pytest.fixture(scope="module")
def boosted(model):
    boost = pd.DataFrame({"item": BOOST_FACTORS.keys(), "boost": BOOST_FACTORS.values()})
    return to_sorted_pandas(model.recommend(3, boost=boost))


def test_boost_applies_before_top_k_selection(model, model_name, boosted):
    all_scores = to_sorted_pandas(model.recommend(240)).query("source == @model_name")
    all_scores["score"] *= all_scores["item"].map(BOOST_FACTORS).fillna(1)
    expected = all_scores.sort_values(["user", "score", "item"], ascending=[True, False, True]).groupby("user").head(3)
    assert (boosted["item"].to_numpy() == expected["item"].to_numpy()).mean() > 0.99


def test_single_request_with_boost_equals_batch(model, boosted, tmp_path):
    rows = save_and_open(model, tmp_path).recommend(1, 3, boost=BOOST_FACTORS)
    assert get_items(rows) == boosted["item"][:3].tolist()


def test_zero_boost_is_rejected(model):
    with pytest.raises(InputError, match=r"boost 0\. A boost is a positive factor"):
        model.recommend(boost=pd.DataFrame({"item": [1], "boost": [0]}))


@pytest.fixture(scope="module")
def text_model():
    """Return a model in which items 0 to 4 are near-duplicates."""
    colors = ("red", "pink", "green", "ivory", "black")
    titles = [
        *(f"alarm clock bakelike {color}" for color in colors),
        "teapot stand",
        "teapot",
        *(f"mug {color}" for color in colors * 20),
    ]
    log = pd.DataFrame({"user": 1, "item": [0, 0, 0, 6]})
    return TfIdf().fit_local(log, pd.DataFrame({"item": range(107), "title": titles})).batch


@pytest.fixture(scope="module")
def diversified(text_model):
    return to_sorted_pandas(text_model.recommend(3, variety=1))


def test_diversity_replaces_near_duplicates(text_model, diversified):
    assert to_lists_by_user(text_model.recommend(3))[1] == [1, 2, 3]
    assert diversified["item"][0] == 1
    assert diversified["item"][1] > 4


def test_diversified_scores_are_descending(diversified):
    assert diversified["score"].is_monotonic_decreasing


def test_single_request_with_diversity_equals_batch(text_model, diversified, tmp_path):
    assert get_items(save_and_open(text_model, tmp_path).recommend(1, 3, variety=1)) == diversified["item"].tolist()
