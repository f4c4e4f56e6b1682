"""`serve` as its own processes on loopback: under load, and under generated requests."""

import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from recsys_spark import Auto, ItemKNN
from recsys_spark.samples.shop import generate_shop
from tests.helpers import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("server")]

ALWAYS_EXCLUDED = [f"SKU-{number:03}" for number in range(0, 150, 3)]
REQUESTS = [
    ("/recommend", {"user": 1, "n": 40}),
    ("/recommend", {"history": ["SKU-003", "SKU-004"], "filters": {"category": ["Camping"]}}),
    ("/recommend", {"user": 2, "recent": ["SKU-006", "new"], "offset": 10}),
    ("/similar", {"item": "SKU-000"}),
    ("/similar", {"item": "SKU-001", "relation": "complements"}),
]


def write_exclusions(directory, *items):
    (directory / "exclude.csv").write_text("\n".join(["item", *items, *ALWAYS_EXCLUDED]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Yield the URL and the directory of a server with two workers."""
    directory = tmp_path_factory.mktemp("server")
    sample = generate_shop(users=200)
    for name, estimator in (("auto", Auto()), ("item-knn", ItemKNN())):
        estimator.fit_local(sample.log, sample.items).save(directory / name / "run/model")
    (directory / "latest.json").write_text(json.dumps({"name": "auto"}))
    (directory / "temporary").mkdir()
    write_exclusions(directory)
    command = [
        sys.executable,
        "-m",
        "recsys_spark",
        "serve",
        directory,
        "--port",
        "0",
        "--workers",
        "2",
        "--access-log",
    ]
    command += ["--exclude", directory / "exclude.csv"]
    log_path = directory / "server.log"
    with log_path.open("w") as log:
        process = psutil.Popen(command, stderr=log, env=os.environ | {"TMPDIR": str(directory / "temporary")})
    try:
        wait_until(lambda: "Serving on" in log_path.read_text() or process.poll() is not None)
        yield re.search(r"http://[\d.:]+", log_path.read_text())[0], directory
    finally:
        process.terminate()
        process.wait(60)
    assert not list((directory / "temporary").iterdir())


def count_requests(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=120).text)
    samples = [sample for family in families for sample in family.samples if sample.name == "recsys_requests_total"]
    return sum(sample.value for sample in samples if sample.labels["route"] in ("/recommend", "/similar"))


def test_no_request_fails_while_models_and_stock_change(server):
    url, directory = server
    initial_count = count_requests(url)
    is_done = threading.Event()

    def send_requests():
        count = 0
        with httpx.Client(base_url=url, timeout=120) as client:
            while not is_done.is_set():
                path, body = REQUESTS[count % len(REQUESTS)]
                items = {row["item"] for row in client.post(path, json=body).raise_for_status().json()}
                assert items and not items & set(ALWAYS_EXCLUDED)
                count += 1
        return count

    def is_in_force(model_name, item):
        responses = [httpx.get(f"{url}/recommend?user=1&n=200", timeout=120).json() for _ in range(5)]
        return all(rows[0]["source"] == model_name and item not in str(rows) for rows in responses)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(send_requests) for _ in range(4)]
        try:
            for model_name, item in (("item-knn", "SKU-100"), ("auto", "SKU-101")):
                (directory / "exclude.csv").write_text("")
                (directory / "latest.json").write_text(json.dumps({"name": model_name}))
                wait_until(lambda: httpx.get(f"{url}/health", timeout=120).json()["stale_rules"])
                write_exclusions(directory, item)
                wait_until(lambda model_name=model_name, item=item: is_in_force(model_name, item))
        finally:
            is_done.set()
    sent_count = sum(client.result() for client in clients)
    assert count_requests(url) - initial_count >= sent_count > 20
    log = (directory / "server.log").read_text()
    assert "POST /similar 200" in log
    assert "user=" not in log


def test_requests_from_the_schema_cause_no_server_error(server, tmp_path):
    command = [os.path.join(os.path.dirname(sys.executable), "schemathesis"), "run", f"{server[0]}/openapi.json"]
    command += ["--checks", "not_a_server_error", "--max-examples", "100", "--seed", "0", "--request-timeout", "120"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
