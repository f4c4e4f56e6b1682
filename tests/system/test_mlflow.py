"""A model that is logged, registered, and then served in a fresh environment without Java."""

import shutil
import subprocess
import sys

import httpx
import mlflow
import pandas as pd
import pytest

import recsys_spark.mlflow
from recsys_spark import open_model
from tests.system.platforms import assert_same_lists, compute_local_lists


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mlflow")
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{directory}/store.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        mlflow.set_experiment(experiment_id=mlflow.create_experiment("lists", f"{directory}/artifacts"))
        yield variables


@pytest.fixture(scope="module")
def run_data(variables, inputs):
    compute_local_lists(inputs)
    with mlflow.start_run() as run:
        recsys_spark.mlflow.log_model(inputs / "local", name="recommender", registered_model_name="shop")
    return mlflow.get_run(run.info.run_id).data


def test_the_run_has_the_settings_and_validation_metrics(run_data):
    assert run_data.params["model"] == "auto"
    assert 0 < run_data.metrics["validation.ranking.ndcg.linear ranker"] < 1


def test_the_registered_model_gives_the_lists_of_the_batch(run_data, inputs):
    expected = compute_local_lists(inputs)
    users = expected[["user"]].drop_duplicates()
    lists = (
        mlflow.pyfunc.load_model("models:/shop/1")
        .predict(users)
        .assign(user=users["user"])
        .explode(["items", "scores"])
    )
    lists = lists.rename(columns={"items": "item"}).assign(
        score=lists["scores"].astype(float), rank=lists.groupby("user").cumcount() + 1
    )
    assert_same_lists(lists, expected)


def test_the_model_is_served_in_a_fresh_environment(run_data, processes, inputs, tmp_path):
    model_path = mlflow.artifacts.download_artifacts("models:/shop/1", dst_path=tmp_path / "model")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [tmp_path / "venv/bin/pip", "install", "--quiet", "-r", f"{model_path}/requirements.txt"], check=True
    )
    assert not list(tmp_path.glob("venv/lib/*/site-packages/*spark*"))
    (tmp_path / "venv/bin/bash").symlink_to(shutil.which("bash"))
    port = processes.find_free_port()
    command = [
        tmp_path / "venv/bin/mlflow",
        "models",
        "serve",
        "-m",
        model_path,
        "--env-manager",
        "local",
        "--port",
        port,
    ]
    processes.start_process(
        *command, env={"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": f"{tmp_path}/venv/bin"}, cwd=tmp_path
    )
    processes.wait_until(lambda: processes.is_listening(port), 600)
    user = int(pd.read_parquet(inputs / "sales")["user"].iloc[0])
    request = {"dataframe_records": [{"user": user}], "params": {"n": 3}}
    response = httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=180).raise_for_status()
    assert response.json()["predictions"][0]["items"] == [
        entry.item for entry in open_model(inputs / "local").recommend(user, 3)
    ]
