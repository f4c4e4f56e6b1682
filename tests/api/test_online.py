import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from recsys_spark import Auto, InputError, ItemKNN, Popular, open_model
from recsys_spark.models.config import Config
from recsys_spark.samples.shop import EVENTS, generate_shop
from recsys_spark.server.app import create_app
from recsys_spark.server.reloading import ModelReloader
from tests.helpers import load_local, to_sorted_pandas


@pytest.fixture(scope="module")
def sample():
    return generate_shop(users=200)


@pytest.fixture(scope="module")
def model_directory(sample, tmp_path_factory):
    directory = tmp_path_factory.mktemp("online") / "model"
    Auto(events=EVENTS).fit_local(sample.log, sample.items).save(directory)
    return directory


def test_open_model_needs_neither_spark_nor_java(model_directory):
    script = (
        f"import sys, recsys_spark; model = recsys_spark.open_model({str(model_directory)!r})\n"
        "import recsys_spark.cli.serve\n"
        "print(len(model.recommend(1)), len(model.similar('SKU-001', 2)), len(model.explain(1)) > 0)\n"
        "print([name for name in sys.modules if name.startswith(('pyspark', 'py4j'))])"
    )
    output = subprocess.run([sys.executable, "-c", script], env={"PATH": ""}, capture_output=True, text=True)
    assert output.stdout == "10 2 True\n[]\n", output.stderr


def test_concurrent_requests_equal_serial_requests(model_directory):
    reference_model, shared = open_model(model_directory), open_model(model_directory)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(shared.recommend, range(1, 101))) == [
            reference_model.recommend(user) for user in range(1, 101)
        ]


def test_history_and_settings_give_the_batch_list(model_directory, sample):
    history = sample.log[sample.log["user"] == 3].drop(columns="order")
    settings = {"seen": ["purchase"], "per_category": 2}
    expected = to_sorted_pandas(load_local(model_directory).recommend(history=history, **settings))
    actual = open_model(model_directory).recommend(3, history=history.to_dict("records"), **settings)
    assert [row.item for row in actual] == expected["item"].tolist()


@pytest.mark.parametrize("arguments", [{}, {"user": "nobody"}, {"history": []}, {"history": ["unknown"]}])
def test_request_without_evidence_returns_the_fallback(model_directory, arguments):
    assert [row.source for row in open_model(model_directory).recommend(n=3, **arguments)] == ["fallback"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"history": "SKU-001"}, "must be a list"),
        ({"history": [{"item": "SKU-001", "timestamp": "soon"}]}, "time that cannot be read"),
        ({"history": [{"sku": "SKU-001"}]}, "no column 'sku'"),
        ({"exclude": [None]}, "without an item id"),
        ({"half_life": 3}, "fixed when this model was trained"),
    ],
)
def test_a_bad_request_is_refused(model_directory, arguments, message):
    with pytest.raises(InputError, match=message):
        open_model(model_directory).recommend(1, **arguments)


@pytest.fixture(scope="module")
def client(model_directory):
    return TestClient(create_app(ModelReloader(str(model_directory), Config.from_layers()), ["testserver"]))


def test_get_recommend_equals_the_online_model(client, model_directory):
    expected = open_model(model_directory).recommend(1, 3)
    assert client.get("/recommend?user=1&n=3").json() == [row._asdict() for row in expected]


def test_post_recommend_equals_the_online_model(client, model_directory):
    body = {"history": ["SKU-001", {"item": "SKU-002"}], "exclude": ["SKU-000"]}
    expected = open_model(model_directory).recommend(**body)
    assert client.post("/recommend", json=body).json() == [row._asdict() for row in expected]


def test_get_similar_equals_the_online_model(client, model_directory):
    expected = open_model(model_directory).similar("SKU-001")
    assert client.get("/similar?item=SKU-001").json() == [row._asdict() for row in expected]


def test_server_has_no_endpoint_for_user_data(client):
    assert set(client.get("/openapi.json").json()["paths"]) == {"/recommend", "/similar", "/health", "/metrics"}


@pytest.mark.parametrize(
    ("method", "url", "options", "status_code"),
    [
        ("GET", "/similar?item=unknown", {}, 400),
        ("GET", "/recommend?n=100000", {}, 422),
        ("POST", "/recommend", {"content": b" " * (2**20 + 1)}, 413),
        ("GET", "/health", {"headers": {"host": "elsewhere.example"}}, 400),
    ],
)
def test_invalid_http_request_is_refused(client, method, url, options, status_code):
    assert client.request(method, url, **options).status_code == status_code


def test_server_reloads_the_published_model_unless_it_is_corrupt(films, tmp_path):
    def publish_model(name, estimator):
        estimator.fit_local(films[0]).save(tmp_path / name / "run/model")
        (tmp_path / "latest.json").write_text(json.dumps({"name": name}))

    publish_model("first", Popular())
    reloader, done, statuses = ModelReloader(str(tmp_path), Config.from_layers()), threading.Event(), []
    client = TestClient(create_app(reloader))

    def send_requests():
        while not done.wait(0.01):
            statuses.append(client.get("/recommend?user=1").status_code)

    (client_thread := threading.Thread(target=send_requests)).start()
    try:
        publish_model("second", ItemKNN())
        reloader.reload_if_changed()
        publish_model("third", Popular())
        (tmp_path / "third/run/model/data/users.parquet").write_bytes(b"damaged")
        reloader.reload_if_changed()
    finally:
        done.set()
        client_thread.join()
    assert set(statuses) == {200}
    assert client.get("/health").json().items() >= {"model": "item-knn", "behind": True}.items()


def test_corrupt_pointer_falls_back_to_the_latest_finished_run(films, tmp_path):
    record = {"name": "2026-03-01T0200-00000000", "until": "2026-03-01T02:00:00+00:00"}
    Popular().fit_local(films[0]).save(tmp_path / record["name"] / "run/model")
    (tmp_path / record["name"] / "finished.json").write_text(json.dumps(record))
    (tmp_path / "latest.json").write_text("")
    assert len(open_model(tmp_path).recommend(1)) == 10
