"""A Spark Connect server in its own process, and a client with pyspark-client alone and no Java."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.system import platforms

CLIENT_BIN = Path(os.environ.get("CLIENT_VENV", ".venv-client"), "bin").absolute()


@pytest.fixture(scope="module")
def client_environment(processes, environment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    port = processes.find_free_port()
    properties = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
    }
    command = [Path(environment["SPARK_HOME"], "bin/spark-submit"), "--master", "local[2]", "--driver-memory", "2g"]
    command += [word for name, value in properties.items() for word in ("--conf", f"{name}={value}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with (directory / "server.log").open("w") as log:
        processes.start_process(
            *command, env=environment | {"PYSPARK_PYTHON": sys.executable}, cwd=directory, stdout=log
        )
    processes.wait_until(lambda: processes.is_listening(port), 120)
    (directory / "temporary").mkdir()
    return {"PATH": str(CLIENT_BIN), "SPARK_REMOTE": f"sc://127.0.0.1:{port}", "TMPDIR": str(directory / "temporary")}


@pytest.fixture(params=["serverless", "unrestricted"])
def is_serverless(request):
    return request.param == "serverless"


@pytest.fixture
def create_platform(processes, client_environment, inputs, tmp_path):
    def create_platform(is_serverless=True):
        command = (
            [CLIENT_BIN / "python", "-m", "tests.system.serverless"] if is_serverless else [CLIENT_BIN / "recsys-spark"]
        )
        for name in ("ratings", "sales"):
            shutil.copy(inputs / name, tmp_path)
        return platforms.Platform(
            str(tmp_path),
            lambda *arguments: processes.start_process(
                *command, *arguments, env=client_environment, stdout=subprocess.PIPE
            ),
            lambda uri: Path(uri.removeprefix("file:")),
            processes.kill_process,
            os.listdir,
        )

    return create_platform


def run_client_tests(client_environment, is_serverless, *arguments):
    plugins = ["-p", "tests.system.serverless"] if is_serverless else []
    command = [CLIENT_BIN / "python", "-m", "pytest", "-q", "-m", "", *plugins, *arguments]
    result = subprocess.run(command, env=client_environment, capture_output=True, text=True)
    print(result.stdout[-20_000:])
    assert result.returncode == 0, result.stderr[-2000:]
    assert not list(Path(client_environment["TMPDIR"]).glob("recsys-spark-*"))


def test_short_run_matches_a_local_run(create_platform, cli, tmp_path):
    arguments = ["run", "--ratings", tmp_path / "ratings", "--model", "item-knn", "--out"]
    create_platform().run_job(*arguments, tmp_path / "remote", "--set", "engine=spark")
    assert cli(*arguments, tmp_path / "local")[0] == 0
    platforms.assert_same_lists(*(pd.read_parquet(tmp_path / name / "recommendations") for name in ("remote", "local")))
    assert sorted(os.listdir(tmp_path)) == ["local", "ratings", "remote", "sales"]


def test_default_model_gives_the_lists_of_a_local_run(create_platform, is_serverless, inputs):
    platforms.check_default_model(create_platform(is_serverless), inputs)


def test_a_killed_client_leaves_the_previous_result(create_platform, processes):
    platforms.check_overwrite_and_killed_driver(create_platform(), processes.wait_until)


def test_nightly_steps_publish_a_run(create_platform):
    platforms.run_nightly_steps(
        create_platform(), "2026-03-01", "--set", "engine=spark", "--out-table", "nightly_lists"
    )


def test_python_calls_and_catalog_tables(client_environment):
    run_client_tests(client_environment, True, "tests/system/connect_client.py", "tests/storage/test_catalog_table.py")


@pytest.mark.timeout(3600)
def test_all_models_fulfill_the_contract(client_environment, is_serverless):
    run_client_tests(client_environment, is_serverless, "tests/models/test_contract.py", "-k", ":spark")
