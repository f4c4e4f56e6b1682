"""Rule files that change while the server runs, and the deletion of a user."""

import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from recsys_spark import Popular, open_model
from recsys_spark.models.config import Config
from recsys_spark.models.registry import MODELS
from recsys_spark.samples.shop import generate_shop
from recsys_spark.server import rule_files
from recsys_spark.server.app import create_app
from recsys_spark.server.reloading import ModelReloader
from recsys_spark.server.shared_model import SharedModelStore
from tests.helpers import create_estimator

RUN_NAME = "2026-03-01T0200-00000000"
# Items 1 to 4, in descending order of popularity.
LOG = pd.DataFrame([(user, item, "2026-02-28") for user in range(1, 5) for item in range(1, user + 1)])
LOG.columns = ["user", "item", "timestamp"]


@pytest.fixture
def start_server(tmp_path, monkeypatch):
    """Return a function that writes one rule file, and serves a nightly directory with it."""
    monkeypatch.setattr(rule_files, "DEBOUNCE_SECONDS", 0)

    def start_with_rule(purpose, content):
        Popular().fit_local(LOG).save(tmp_path / RUN_NAME / "run/model")
        (tmp_path / "latest.json").write_text(json.dumps({"name": RUN_NAME}))
        (path := tmp_path / "rule.csv").write_text(content)
        reloader = ModelReloader(str(tmp_path), Config.from_layers(), {purpose: str(path)})
        return reloader, TestClient(create_app(reloader)), path

    return start_with_rule


def get_items(client, query=""):
    return [row["item"] for row in client.get(f"/recommend{query}").json()]


@pytest.mark.parametrize(
    ("purpose", "first", "second", "expected"),
    [
        ("candidates", "item\n1\n", "item\n3\n99\n", [3, 99]),
        ("exclude", "item\n1\n", "item\n2\n3\n", [1, 4]),
        ("exclude", "item\n", "item\n2\n", [1, 3, 4]),
        ("boost", "item,boost\n2,9\n", "item,boost\n4,9.5\n", [4, 1, 2, 3]),
    ],
)
def test_a_changed_file_replaces_the_rule(start_server, purpose, first, second, expected):
    reloader, client, path = start_server(purpose, first)
    path.write_text(second)
    reloader.reload_if_changed()
    assert get_items(client) == expected


@pytest.mark.parametrize("content", [None, b"", b"item\n", b"\x00\xff\xfe\x01", b"item\nerror\n", b"<html>\n</html>\n"])
@pytest.mark.parametrize("purpose", ["candidates", "exclude"])
def test_a_damaged_file_keeps_the_rule_until_it_is_repaired(start_server, purpose, content):
    reloader, client, path = start_server(purpose, "item\n1\n2\n")
    expected = get_items(client)
    path.unlink() if content is None else path.write_bytes(content)
    reloader.reload_if_changed()
    assert get_items(client) == expected
    assert list(client.get("/health").json()["stale_rules"]) == [purpose]
    path.write_text("item\n3\n")
    reloader.reload_if_changed()
    assert get_items(client) != expected
    assert client.get("/health").json()["stale_rules"] == {}


def test_a_file_that_is_being_written_is_not_read(start_server, monkeypatch):
    reloader, client, path = start_server("exclude", "item\n1\n2\n")
    path.write_text("item\n3\n")
    monkeypatch.setattr(rule_files.time, "sleep", lambda _: path.write_text("item\n3\n1\n"))
    reloader.reload_if_changed()
    assert get_items(client) == [3, 4]


def test_a_new_model_gets_the_last_valid_rule(start_server, tmp_path):
    reloader, client, path = start_server("exclude", "item\n1\n")
    path.write_text("")
    Popular().fit_local(LOG.query("item < 4")).save(tmp_path / "second/run/model")
    (tmp_path / "latest.json").write_text(json.dumps({"name": "second"}))
    reloader.reload_if_changed()
    assert get_items(client) == [2, 3]


def test_health_names_the_run_and_the_end_of_the_data(start_server):
    health = start_server("exclude", "item\n")[1].get("/health").json()
    assert (health["run"], health["data_date"]) == (RUN_NAME, "2026-02-28T00:00:00+00:00")


def test_a_deleted_user_is_anonymous_from_the_next_request_on(start_server):
    _, client, path = start_server("exclude_users", "user\n")
    assert get_items(client, "?user=2") == [3, 4]
    path.write_text("user\n2\n")
    assert get_items(client, "?user=2") == [1, 2, 3, 4]


def test_the_next_model_equals_one_that_never_had_the_deleted_user(cli, tmp_path):
    log = generate_shop(users=60).log.drop(columns="order")
    deleted = log.head(20).assign(user=987654321, item=["private-item", *log["item"][1:20]])
    pd.concat([log, deleted]).to_csv(tmp_path / "with.csv", index=False)
    log.to_csv(tmp_path / "without.csv", index=False)
    (tmp_path / "deleted.csv").write_text("user\n987654321\n")
    contents = []
    for name in ("with", "without"):
        flags = ["--ratings", tmp_path / f"{name}.csv", "--exclude-users", tmp_path / "deleted.csv"]
        assert cli("run", *flags, "--out", tmp_path / name)[0] == 0
        files = sorted((tmp_path / name).rglob("*.parquet"))
        contents.append([pd.read_parquet(file).to_csv() for file in files])
    assert contents[0] == contents[1]
    assert not any("987654321" in file.read_text() for file in (tmp_path / "with").rglob("*.json"))


@pytest.mark.parametrize("name", MODELS)
def test_a_shared_model_gives_the_lists_of_a_private_one(films, tmp_path, name):
    ratings = films[0].query("user <= 40")
    ratings = ratings.assign(timestamp=1_700_000_000 + 600 * ratings.index)
    create_estimator(name, objective="ranking").fit_local(ratings, films[1]).save(tmp_path / "model")
    shared = ModelReloader(str(tmp_path / "model"), Config.from_layers(), store=SharedModelStore(tmp_path)).get_model()
    private = open_model(tmp_path / "model")
    assert shared.recommend(2, recent=[5, 9999]) == private.recommend(2, recent=[5, 9999])
    assert shared.similar(5) == private.similar(5)
    assert not shared.bundle.data.histories.collect().cols.flags.owndata
