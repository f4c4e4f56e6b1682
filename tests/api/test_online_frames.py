"""`open_model` reads DataFrames, Series and Arrow tables by their rows."""

import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark import InputError, ItemKNN, open_model
from recsys_spark.samples.shop import EVENTS, generate_shop

ITEMS = ["SKU-001", "SKU-002", "SKU-003"]


@pytest.fixture(scope="module")
def log():
    return generate_shop(users=100).log.drop(columns="order")


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    ItemKNN(events=EVENTS).fit_local(log).save(directory := tmp_path_factory.mktemp("frames") / "model")
    return open_model(directory)


@pytest.mark.parametrize("argument", ["history", "recent", "candidates", "exclude"])
@pytest.mark.parametrize(
    "container",
    [pd.DataFrame({"product_id": ITEMS}), pd.Series(ITEMS), pa.table({"item": ITEMS}), pa.chunked_array([ITEMS])],
)
def test_tables_and_columns_are_read_by_their_rows(model, argument, container):
    assert model.recommend(1, 200, **{argument: container}) == model.recommend(1, 200, **{argument: ITEMS})


@pytest.mark.parametrize("boost", [pd.DataFrame({"item": ITEMS, "boost": 9.0}), pd.Series(9.0, index=ITEMS)])
def test_boost_may_be_a_frame_or_a_series(model, boost):
    assert model.recommend(boost=boost) == model.recommend(boost=dict.fromkeys(ITEMS, 9.0))


def test_predict_reads_a_frame_of_items(films, tmp_path):
    ItemKNN().fit_local(films[0]).save(tmp_path / "model")
    assert [row.item for row in open_model(tmp_path / "model").predict(1, pd.DataFrame({"item": [5, 3]}))] == [5, 3]


def test_frame_of_several_users_gives_the_rows_of_the_requested_user(model, log):
    assert model.recommend(3, history=log) == model.recommend(3, history=log[log["user"] == 3].to_dict("records"))


def test_frame_of_several_users_needs_a_user(model, log):
    with pytest.raises(InputError, match="several users"):
        model.recommend(history=log)


def test_bare_ids_mix_with_events(model):
    purchase = {"item": ITEMS[1], "event": "purchase"}
    expected = model.recommend(history=[{"item": ITEMS[0], "event": "view"}, purchase], seen=["purchase"])
    assert model.recommend(history=[ITEMS[0], purchase], seen=["purchase"]) == expected
