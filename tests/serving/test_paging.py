"""A list is a prefix of every longer one, and `offset` pages through it."""

import pandas as pd
import pytest

from tests.helpers import create_estimator

RULES = [
    {},
    {"variety": 0.7},
    {"exploration": 0.25},
    {"per_category": {"tags": 12}},
    {"per_category": 9, "exploration": 0.1},
    {"filters": {"price": {"max": 120}}, "boost": {"SKU-100": 50}},
]


@pytest.fixture(scope="module", params=["auto", "item-knn", "spectral", "dislikes"])
def model(request, store, store_model):
    if request.param == "dislikes":
        return create_estimator("ease", events={"cart": -3}).fit_local(*store)
    return store_model if request.param == "auto" else create_estimator(request.param).fit_local(*store)


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_a_list_is_a_prefix_of_every_longer_one(model, rules):
    for user in (1, 2, 3, None):
        longest = model.recommend(user, 140, **rules)
        scores = [row.score for row in longest]
        assert scores == sorted(scores, reverse=True)
        assert len({row.item for row in longest}) == len(longest)
        for n in (1, 5, 10, 11, 31, 50):
            assert [row.item for row in model.recommend(user, n, **rules)] == [row.item for row in longest[:n]]


@pytest.mark.parametrize("rules", RULES[:3], ids=str)
def test_pages_add_up_to_the_list(store_model, rules):
    pages = [row for offset in range(0, 168, 12) for row in store_model.recommend(1, 12, offset=offset, **rules)]
    assert pages == store_model.recommend(1, 168, **rules)


@pytest.mark.parametrize("rules", [{}, {"relation": "complements"}, {"per_category": {"tags": 5}}], ids=str)
def test_similar_items_page_through_one_list(store_model, rules):
    pages = [row for offset in (0, 15, 30) for row in store_model.similar("SKU-001", 15, offset=offset, **rules)]
    assert pages == store_model.similar("SKU-001", 45, **rules)


@pytest.mark.parametrize(
    ("method", "arguments"), [("recommend", []), ("popular", []), ("similar", ["items"]), ("audience", [["SKU-001"]])]
)
def test_a_batch_page_continues_the_ranks(store_model, method, arguments):
    call = getattr(store_model.batch, method)
    expected = call(*arguments, 40).query("rank > 25").reset_index(drop=True)
    pd.testing.assert_frame_equal(call(*arguments, 15, offset=25), expected)
