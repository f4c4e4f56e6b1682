"""The rule flags of `serve` take effect or are rejected."""

import json

import pytest
import uvicorn
from fastapi.testclient import TestClient

from recsys_spark import ItemKNN


@pytest.fixture(scope="module")
def model_directory(films, tmp_path_factory):
    ItemKNN(seen=[]).fit_local(films[0]).save(directory := tmp_path_factory.mktemp("serve") / "model")
    return directory


@pytest.fixture
def start_server(cli, monkeypatch):
    """Run `serve` without its event loop, and return a client for the application that it built."""

    def start_client(*arguments):
        applications = []
        monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: applications.append(server.config.app))
        status, output = cli("serve", *arguments, "--port", 0)
        assert status == 0, output
        return TestClient(applications[0], base_url="http://localhost")

    return start_client


def test_serve_applies_the_candidates_of_its_config_file(start_server, model_directory, tmp_path):
    (tmp_path / "stock.csv").write_text("item\n50\n")
    (tmp_path / "shop.toml").write_text(f"candidates = {json.dumps(str(tmp_path / 'stock.csv'))}")
    client = start_server(model_directory, "--config", tmp_path / "shop.toml")
    assert [row["item"] for row in client.get("/recommend?user=1").json()] == [50]


def test_serve_gives_excluded_users_the_non_personal_list(start_server, model_directory, tmp_path):
    (tmp_path / "deleted.csv").write_text("user\n1\n")
    client = start_server(model_directory, "--exclude-users", tmp_path / "deleted.csv")
    assert client.post("/recommend", json={"user": 1, "recent": [3]}).json() == client.get("/recommend").json()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--candidates", "table:shop.stock"], "local CSV or Parquet"),
        (["--exclude", "missing.csv"], "does not exist"),
        (["--set", "users=some.csv"], "cannot apply `users`"),
    ],
)
def test_serve_rejects_an_input_that_it_cannot_apply(cli, model_directory, flags, message):
    status, output = cli("serve", model_directory, *flags, "--port", -1)
    assert status == 2
    assert message in output
