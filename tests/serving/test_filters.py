"""Filters and category limits on the columns of the catalog."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import ItemKNN, Popular, SettingError, open_model
from tests.helpers import fit_on_engine, to_lists_by_user

CASES = [
    ({"brand": ["Alder", "BIRCH"]}, "brand in ('Alder', 'Birch')"),
    ({"Brand": "cedar"}, "brand == 'Cedar'"),
    ({"price": {"min": 50, "max": 100}}, "50 <= price <= 100"),
    ({"price": [50]}, "price == 50"),
    ({"tags": ["sale"], "price": {"max": 30}}, "tags in ('sale|new', 'outlet|sale') and price <= 30"),
    ({"brand": ["unknown"]}, "price < 0"),
    ({"brand": []}, "price < 0"),
]


def get_items(rows):
    return [row.item for row in rows]


@pytest.mark.parametrize(("filters", "condition"), CASES)
def test_a_filter_equals_the_matching_candidates(store, store_model, filters, condition):
    matching = store[1].query(condition)["item"].tolist()
    actual = store_model.recommend(1, 200, filters=filters, seen=[])
    assert actual == store_model.recommend(1, 200, candidates=matching, seen=[])
    assert sorted(get_items(actual)) == sorted(matching)
    assert store_model.similar("SKU-001", filters=filters) == store_model.similar("SKU-001", candidates=matching)


@pytest.mark.parametrize("engine_name", ["memory", "spark"])
def test_a_saved_model_filters_as_the_batch_does(spark, store, tmp_path, engine_name):
    model = fit_on_engine(ItemKNN(engine=engine_name), *store)
    model.save(tmp_path / "model")
    filters = CASES[4][0]
    expected = to_lists_by_user(model.recommend(users=[1], filters=filters))[1]
    assert get_items(open_model(tmp_path / "model").recommend(1, filters=filters)) == expected


def test_the_command_line_takes_filters(cli, store, store_model, tmp_path):
    store_model.save(tmp_path / "model")
    flags = ["--set", "filters.brand=Maple", "--set", "filters.price={max = 100}", "--out", tmp_path / "out"]
    assert cli("recommend", tmp_path / "model", *flags)[0] == 0
    expected = set(store[1].query("brand == 'Maple' and price <= 100")["item"])
    for table_name in ("recommendations", "popular"):
        assert set() < set(pd.read_parquet(tmp_path / "out" / table_name)["item"]) <= expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filters": {"color": ["red"]}}, "'color'.* title, category, brand, price, tags"),
        ({"per_category": {"color": 1}}, "'color'.* title, category"),
        ({"per_category": 1, "category_column": "color"}, "'color'.* title, category"),
        ({"per_category": {"brand": 1, "category": 1}}, "per_category"),
        ({"filters": {"brand": {"min": 1}}}, "not numeric"),
        ({"filters": {"price": ["cheap"]}}, "no number"),
        ({"filters": {"price": {"min": 2, "max": 1}}}, "min exceeds max"),
        ({"filters": {"price": {"minimum": 2}}}, "filters"),
    ],
)
def test_an_invalid_condition_is_refused(store_model, settings, message):
    with pytest.raises(SettingError, match=message):
        store_model.recommend(1, **settings)


def test_run_refuses_an_unknown_column_before_training(cli, store, tmp_path):
    store[0].to_csv(tmp_path / "log.csv", index=False)
    status, output = cli("run", "--ratings", tmp_path / "log.csv", "--set", "filters.a=1", "--out", tmp_path / "out")
    assert status == 2
    assert "stores no catalog columns" in output
    assert "Fit" not in output


@pytest.mark.parametrize("settings", [{"per_category": {"brand": 2}}, {"per_category": 2, "category_column": "brand"}])
def test_per_category_limits_the_named_column(store, store_model, settings):
    brands = store[1].set_index("item")["brand"]
    assert brands[get_items(store_model.recommend(1, 20, **settings))].value_counts().tolist() == [2] * 5


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (np.float32([19.98, 19.99, 20]), {"min": 19.99, "max": 19.99}),
        ([19.98, 19.99, None], {"min": 19.99}),
        ([2**40, 2**40 + 1, 2**40 + 2], 2**40 + 1),
        ([False, True, None], True),
        ([0, 1, 0], True),
        (["007", "07", "7"], "07"),
        ([["a"], ["a", "b"], []], "b"),
        (["strasse", "Größe", "x"], "GRÖSSE"),
    ],
)
def test_columns_of_each_type_match_exactly(values, condition):
    items = pd.DataFrame({"item": [1, 2, 3], "value": values})
    model = Popular().fit_local(pd.DataFrame({"user": 1, "item": [1, 2, 3]}), items)
    assert get_items(model.recommend(filters={"value": condition})) == [2]


def test_a_newer_item_table_updates_the_columns(store_model):
    newer = pd.DataFrame({"item": ["SKU-001", "SKU-LATER"], "title": "tent", "PRICE": 0.5, "color": "red"})
    newer = newer.assign(category=None, brand=None, tags=None)
    lists = store_model.batch.popular(items=newer, filters={"price": {"max": 1}, "color": "red"})
    assert sorted(lists["item"]) == ["SKU-001", "SKU-LATER"]
