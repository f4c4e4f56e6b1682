"""The `recent` and `history` of a single request, against those of a batch."""

import pandas as pd
import pytest

from tests.helpers import create_estimator


def create_events(store, items):
    times = store[0]["timestamp"].max() + pd.to_timedelta(range(1, len(items) + 1), "min")
    return pd.DataFrame({"user": 1, "item": list(items), "event": list(items.values()), "timestamp": times})


@pytest.mark.parametrize("name", ["buy-again", "next-item", "item-knn", "user-knn", "ease", "tfidf"])
@pytest.mark.parametrize("argument", ["recent", "history"])
def test_events_with_unknown_items_give_the_batch_list(store, name, argument):
    model = create_estimator(name, seen=["purchase"]).fit_local(*store)
    events = create_events(store, {"SKU-003": "view", "VIEWED": "cart", "SKU-040": "view", "BOUGHT": "purchase"})
    expected = model.recommend_all(5, users=[1], **{argument: events}).query("source != 'fallback'")
    actual = model.recommend(1, len(expected), **{argument: events.to_dict("records")})
    assert [row.item for row in actual] == expected["item"].tolist()


def test_auto_recommends_a_new_item_as_the_batch_does(store, store_model):
    events = create_events(store, {"SKU-003": "view", "CARTED": "cart", "BOUGHT": "purchase"})
    expected = store_model.recommend_all(200, users=[1], recent=events)["item"].tolist()
    actual = [row.item for row in store_model.recommend(1, 200, recent=events)]
    assert set(actual) == set(expected)
    assert abs(actual.index("CARTED") - expected.index("CARTED")) <= 3


def test_rules_apply_to_new_items(store_model):
    recent = ["A", "B", "C"]
    actual = store_model.recommend(recent=recent, exclude=["B"], candidates=["A", "B", "SKU-001"])
    assert {row.item for row in actual} == {"A", "SKU-001"}
    filtered = store_model.recommend(n=200, recent=recent, filters={"price": {"min": 0}})
    assert not {row.item for row in filtered} & set(recent)


def test_new_items_do_not_reach_other_requests(store_model):
    expected = store_model.recommend(2, 200)
    store_model.recommend(1, recent=["PRIVATE"])
    assert store_model.recommend(2, 200) == expected
    assert "PRIVATE" not in [row.item for row in store_model.recommend(2, 200, recent=["OTHER"])]


def test_many_new_items_stay_hidden_if_they_were_seen(store_model):
    recent = [{"item": f"NEW-{number}", "event": "purchase"} for number in range(40)]
    assert all(row.item.startswith("SKU") for row in store_model.recommend(1, 300, recent=recent))


def test_known_ids_keep_their_type_beside_a_new_text_id():
    model = create_estimator("buy-again", seen=[]).fit_local(pd.DataFrame({"user": [1, 2], "item": [1, 2]}))
    assert {row.item for row in model.recommend(1, recent=["new"])} == {1, 2, "new"}
