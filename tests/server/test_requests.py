"""The HTTP API under the requests that real clients send."""

import json
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_spark import Auto, ItemKNN, Popular, open_model, run_log
from recsys_spark.api.online import OnlineModel
from recsys_spark.models.config import Config
from recsys_spark.samples.shop import EVENTS, generate_shop
from recsys_spark.server.app import create_app
from recsys_spark.server.reloading import ModelReloader

JSON_HEADERS = {"content-type": "application/json"}


def create_client(model_directory):
    return TestClient(
        create_app(ModelReloader(str(model_directory), Config.from_layers())), raise_server_exceptions=False
    )


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    sample, directory = generate_shop(users=100), tmp_path_factory.mktemp("server") / "model"
    ItemKNN(events=EVENTS).fit_local(sample.log, sample.items).save(directory)
    return directory


@pytest.fixture(scope="module")
def client(model_directory):
    return create_client(model_directory)


def test_a_chunked_body_is_accepted(client):
    response = client.post("/recommend", content=iter([b'{"user"', b": 1}"]), headers=JSON_HEADERS)
    assert response.json() == client.get("/recommend?user=1").json()


def test_a_chunked_body_over_the_limit_is_refused(client):
    assert client.post("/recommend", content=iter([b" " * 2**19] * 3), headers=JSON_HEADERS).status_code == 413


@pytest.mark.parametrize(
    "body",
    [
        '{"user": NaN}',
        '{"n": Infinity}',
        '{"boost": {"SKU-001": NaN}}',
        '{"history": [{"item": "SKU-001", "rating": NaN}]}',
        '{"history": [{"item": "SKU-001", "timestamp": 1e300}]}',
        '{"history": [{"item": "SKU-001", "event": "\\ud800"}]}',
        '{"user": "\\ud800"}',
        '{"\\ud800": 1}',
        '{"boost": {"\\ud800": 2}}',
        '{"attributes": {"age": "\\udfff"}}',
        '{"seen": ["\\ud800"]}',
        "[" * 5000,
    ],
    ids=lambda body: body[:50],
)
def test_an_invalid_value_is_a_client_error(client, body):
    assert client.post("/recommend", content=body, headers=JSON_HEADERS).status_code in (400, 422)


def test_a_validation_error_does_not_echo_the_request(client):
    response = client.post("/similar", json={"exclude": ["private-id"], "n": "private-text"})
    assert [entry["loc"] for entry in response.json()["detail"]] == [["body", "n"], ["body", "item"]]
    assert "private" not in response.text


def test_an_internal_error_does_not_log_the_request(client, monkeypatch, caplog):
    monkeypatch.setattr(OnlineModel, "recommend", lambda _, user, n: {}[user])
    user = "-".join(["private", "id"])
    assert client.get("/recommend", params={"user": user}).status_code == 500
    assert "KeyError" in caplog.text
    assert user not in caplog.text


def test_a_warning_does_not_log_the_request(tmp_path, caplog):
    interactions = pd.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1]})
    attributes = pd.DataFrame({"user": [1, 2], "age": [20.5, 40.5]})
    Popular().fit_local(interactions, user_attributes=attributes).save(tmp_path / "model")
    create_client(tmp_path / "model").post("/recommend", json={"attributes": {"private-name": 1}})
    assert "during a request" in caplog.text
    assert "private-name" not in caplog.text


def test_a_warning_outside_a_request_keeps_its_text(client, caplog):
    client.get("/recommend")
    run_log.log.warning("Reload failed")
    assert "Reload failed" in caplog.text


@pytest.mark.parametrize("settings", [{"seen": []}, {"variety": 0.9}, {"per_category": 1}])
def test_list_settings_take_effect(client, model_directory, settings):
    items = [row["item"] for row in client.post("/recommend", json={"user": 1, **settings}).json()]
    model = open_model(model_directory)
    assert items == [row.item for row in model.recommend(1, **settings)]
    assert items != [row.item for row in model.recommend(1)]


@pytest.mark.parametrize("url", ["/recommend?user=1&exclude=SKU-001", "/similar?item=SKU-001&limit=3"])
def test_an_unknown_query_parameter_is_refused(client, url):
    assert client.get(url).status_code == 422


def test_a_repeated_query_parameter_is_refused(client):
    response = client.get("/recommend?user=1&user=2")
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["query", "user"]


@pytest.mark.parametrize(("path", "body"), [("/recommend", {}), ("/similar", {"item": "SKU-001"})])
def test_a_query_parameter_of_a_post_is_refused(client, path, body):
    assert client.post(path, params={"n": 1}, json=body).status_code == 422


@pytest.mark.parametrize(
    ("item_type", "item_ids", "expected_json"),
    [
        ("bigint", [1, 2], "2"),
        ("bigint", [1, 2**53 + 1], '"9007199254740993"'),
        ("double", [1.0, 2.0], "2.0"),
        ("double", [1.0, 2.5], '"2.5"'),
        ("float", [0.1, 0.2], '"0.2"'),
        ("binary", [b"\x01", b"\xff\xfe"], '"fffe"'),
        ("decimal(38,10)", [Decimal(1), Decimal(7)], '"7"'),
        ("date", [date(2026, 1, 1), date(2026, 1, 2)], '"2026-01-02"'),
    ],
)
def test_item_ids_survive_a_round_trip(spark, tmp_path, item_type, item_ids, expected_json):
    rows = [(1, item_ids[0]), (1, item_ids[1]), (2, item_ids[0])]
    ItemKNN().fit(spark.createDataFrame(rows, f"user int, item {item_type}")).save(tmp_path / "model")
    client = create_client(tmp_path / "model")
    [recommendation] = client.get("/recommend?user=2").json()
    assert json.dumps(recommendation["item"]) == expected_json
    assert len(client.post("/similar", json={"item": recommendation["item"]}).json()) == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("recommend", {"user": 1, "offset": 5, "filters": {"category": ["Photo", "Coffee"]}}),
        ("recommend", {"user": 1, "per_category": {"category": 1}}),
        ("similar", {"item": "SKU-001", "offset": 2, "relation": "complements", "filters": {"category": "photo"}}),
    ],
)
def test_storefront_arguments_equal_those_of_the_online_model(client, model_directory, path, body):
    expected = getattr(open_model(model_directory), path)(**body)
    assert client.post(f"/{path}", json=body).json() == [row._asdict() for row in expected] != []


def test_metrics_count_requests_by_route_without_ids(model_directory):
    client = create_client(model_directory)
    for url in ("/recommend?user=1", "/recommend?user=private", "/private", "/recommend?n=0"):
        client.get(url)
    text = client.get("/metrics").text
    assert 'recsys_requests_total{route="/recommend",status="200"} 2.0' in text
    assert 'recsys_request_latency_seconds_count{route="/recommend"} 3.0' in text
    assert "recsys_fallback_share_sum 1.0" in text
    assert "recsys_model_age_seconds" in text
    assert "private" not in text


ITEMS = st.sampled_from(["SKU-001", "SKU-002", "sku-001", "new", 7, 2**70, ""])
VALUES = st.one_of(ITEMS, st.sampled_from(["Photo", "view", True, 1e308, -1, 10**400]))
EVENT_ENTRIES = st.fixed_dictionaries({"item": ITEMS}, optional=dict.fromkeys(["event", "timestamp", "rating"], VALUES))
COLUMNS = st.sampled_from(["category", "title", "price", "color"])
LIST_ARGUMENTS = {
    "n": st.sampled_from([1, 11, 1000]),
    "offset": st.sampled_from([0, 9, 10_000]),
    "candidates": st.lists(ITEMS, max_size=3),
    "exclude": st.lists(ITEMS, max_size=3),
    "filters": st.dictionaries(COLUMNS, VALUES | st.lists(VALUES, max_size=2) | st.fixed_dictionaries({"min": VALUES})),
    "per_category": st.just(1) | st.dictionaries(COLUMNS, st.just(2), max_size=1),
}
RECOMMEND_ARGUMENTS = {
    "user": ITEMS | st.just(1),
    "history": st.lists(ITEMS | EVENT_ENTRIES, max_size=3),
    "recent": st.lists(ITEMS | EVENT_ENTRIES, max_size=3),
    "boost": st.dictionaries(ITEMS.map(str), st.sampled_from([0.5, 1e9]), max_size=2),
    "seen": st.just([]),
    "variety": st.just(1),
    "exploration": st.sampled_from([1e-300, 0.5, 1]),
}
SIMILAR_ARGUMENTS = {"relation": st.sampled_from(["substitutes", "complements"]), "fill_similar": st.booleans()}


@pytest.fixture(scope="module")
def default_model_client(tmp_path_factory):
    sample = generate_shop(users=100)
    directory = tmp_path_factory.mktemp("server") / "model"
    Auto().fit_local(sample.log, sample.items.assign(price=sample.items.index)).save(directory)
    return create_client(directory)


@settings(max_examples=300)
@given(
    st.fixed_dictionaries({}, optional=LIST_ARGUMENTS | RECOMMEND_ARGUMENTS)
    | st.fixed_dictionaries({"item": ITEMS}, optional=LIST_ARGUMENTS | SIMILAR_ARGUMENTS)
)
def test_no_combination_of_arguments_causes_a_server_error(default_model_client, body):
    assert default_model_client.post("/similar" if "item" in body else "/recommend", json=body).status_code < 500
