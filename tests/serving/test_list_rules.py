"""Exclusions, seen items and category limits, compared with reference implementations."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import UserKNN
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.helpers import to_lists_by_user, to_sorted_pandas


@pytest.fixture(scope="module")
def shop():
    return generate_shop(users=400)


@pytest.fixture(scope="module")
def model(shop):
    return UserKNN(events=EVENTS, seen=["purchase"], category_column="category").fit_local(shop.log, shop.items).batch


def test_viewed_items_are_recommended_and_purchased_items_are_not(model, shop):
    repeats = to_sorted_pandas(model.recommend()).merge(shop.log, on=["user", "item"])
    assert set(repeats["event"]) == {"view", "cart"}


def test_excluded_pairs_and_category_limits_equal_a_reference(model, shop):
    full_ranking = to_sorted_pandas(model.recommend(150)).merge(shop.items)
    excluded = full_ranking.query("rank == 1 and user < 50")[["user", "item"]]
    allowed = full_ranking.drop(excluded.index).sort_values("rank").groupby(["user", "category"]).head(2)
    expected = allowed.groupby("user").head(8).groupby("user")["item"].apply(list).to_dict()
    assert to_lists_by_user(model.recommend(8, exclude=excluded, per_category=2)) == expected


def test_empty_exclusions_have_no_effect(model):
    expected = to_lists_by_user(model.recommend(2))
    assert to_lists_by_user(model.recommend(2, exclude=model.popular()[:0])) == expected


@pytest.fixture(scope="module")
def similar_items(model):
    exclude = pd.DataFrame({"item": ["SKU-000"], "neighbor": ["SKU-001"]})
    return to_sorted_pandas(model.similar("items", 4, per_category=1, exclude=exclude))


def test_similar_items_obey_the_category_limit(similar_items, shop):
    with_categories = similar_items.merge(shop.items, left_on="neighbor", right_on="item")
    assert len(with_categories) > 0
    assert not with_categories.duplicated(["item_x", "category"]).any()


def test_similar_items_omit_excluded_pairs(similar_items):
    neighbors = set(similar_items.query("item == 'SKU-000'")["neighbor"])
    assert neighbors
    assert "SKU-001" not in neighbors


def test_user_item_exclusions_do_not_affect_similar_items(model):
    excluded_pairs = pd.DataFrame({"user": [1], "item": ["SKU-001"]})
    assert to_lists_by_user(model.similar("items", exclude=excluded_pairs), "neighbor") == to_lists_by_user(
        model.similar("items"), "neighbor"
    )


@pytest.fixture(scope="module")
def clicks():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"user": np.arange(60).repeat(150), "item": rng.integers(0, 2000, 9000)})


@pytest.fixture(scope="module")
def click_model(clicks):
    return UserKNN(neighbors=5).fit_local(clicks).batch


@pytest.fixture(scope="module")
def excluded_items(clicks):
    """Return 99% of the items."""
    return clicks.query("item % 100 != 0")[["item"]]


def test_lists_are_full_and_equal_a_reference_with_most_items_excluded(click_model, excluded_items):
    expected = to_sorted_pandas(click_model.recommend(2000)).query("item % 100 == 0").groupby("user").head(10)
    lists = to_lists_by_user(click_model.recommend(exclude=excluded_items))
    assert lists == expected.groupby("user")["item"].apply(list).to_dict()
    assert [len(items) for items in lists.values()] == [10] * 60


def test_popular_list_is_full_with_most_items_excluded(click_model, excluded_items):
    assert (to_sorted_pandas(click_model.popular(exclude=excluded_items))["item"] % 100 == 0).sum() == 10


def test_filled_similar_lists_are_full_with_most_items_excluded(click_model, excluded_items):
    filled = to_sorted_pandas(click_model.similar("items", exclude=excluded_items, fill_similar=True))
    assert (filled["neighbor"] % 100 == 0).all()
    assert set(filled.groupby("item").size()) == {10}
