"""A standalone cluster whose executors get the package only from `make dist`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_spark.engine.frame_engine import FAN_IN
from recsys_spark.models.registry import MODELS
from recsys_spark.samples.films import films
from tests.system.platforms import assert_same_lists

ARCHIVE = Path("dist/environment.tar.gz")
BLEND = ["--model", "blend", "--set", 'members=["user-knn", "factorized-similarity"]', "--set", "objective=ranking"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    ratings, items = films(users=1600)
    ratings.to_parquet(directory / "ratings")
    ratings.assign(timestamp=1.7e9 + np.random.default_rng(0).permutation(len(ratings))).to_parquet(directory / "log")
    items.assign(vector=list(pd.get_dummies(items["genre"]).to_numpy(float))).to_parquet(directory / "items")
    return directory


@pytest.fixture(scope="module")
def workers(processes, environment, directory):
    """The master's address, and a function that adds a worker of one core. One is there from the start."""
    spark_class, port = [Path(environment["SPARK_HOME"], "bin/spark-class")], processes.find_free_port()
    common = environment | {"SPARK_DAEMON_MEMORY": "512m", "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}

    def start_daemon(name, role, *arguments):
        local = ["--host", "127.0.0.1", "--webui-port", processes.find_free_port()]
        with (directory / f"{name}.log").open("w") as log:
            return processes.start_process(
                *spark_class,
                f"org.apache.spark.deploy.{role}",
                *local,
                *arguments,
                env=common,
                stdout=log,
                cwd=directory,
            )

    start_daemon("master", "master.Master", "--port", port)
    address, sizes = f"spark://127.0.0.1:{port}", ["--cores", 1, "--memory", "2g"]

    def add_worker(name):
        worker = start_daemon(name, "worker.Worker", *sizes, "--work-dir", directory / name, address)
        processes.wait_until(lambda: "Successfully registered" in (directory / f"{name}.log").read_text(), 120)
        return worker

    return address, add_worker, add_worker("first")


@pytest.fixture(scope="module")
def submit_job(processes, environment, workers):
    def submit_job(job, *arguments, on_line=lambda line: None, conf=None, wrapper=(), expected_status=0):
        settings = {
            "spark.pyspark.driver.python": sys.executable,
            "spark.executor.cores": 1,
            "spark.executor.memory": "1g",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
        } | (conf or {})
        flags = [word for name, value in settings.items() for word in ("--conf", f"{name}={value}")]
        command = [*wrapper, "jobs/submit", "conf/standalone.conf", "--master", workers[0], "--driver-memory", "2g"]
        command += [*flags, f"jobs/{job}.py", *arguments, "--set", "engine=spark"]
        process, lines = processes.start_process(*command, env=environment, stdout=subprocess.PIPE), []
        for line in process.stdout:
            lines.append(line)
            on_line(line)
        assert process.wait() == expected_status, "".join(lines[-80:])
        return "".join(lines)

    return submit_job


def test_the_packed_environment_brings_no_spark():
    listing = subprocess.check_output(["tar", "-tzf", ARCHIVE], text=True)
    assert "site-packages/recsys_spark/" in listing and "site-packages/pyspark/" not in listing


def test_cluster_run_matches_local_run(submit_job, cli, directory):
    arguments = ["--ratings", directory / "ratings", *BLEND, "--set", "early_stopping=false", "--set", "steps=12"]
    submit_job("run", *arguments, "--out", directory / "on-cluster")
    status, output = cli("run", *arguments, "--out", directory / "local")
    assert status == 0, output
    assert_same_lists(*(pd.read_parquet(directory / name / "recommendations") for name in ("on-cluster", "local")))


def test_an_unshared_output_directory_is_refused_before_training(submit_job, cli, directory):
    """The driver runs in a mount namespace, where `disk` is another directory than the executors' `disk`."""
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("a mount namespace cannot be created here")
    driver_disk, disk = directory / "driver-disk", directory / "disk"
    disk.mkdir()
    arguments = ["--ratings", directory / "ratings", "--model", "popular", "--overwrite"]
    assert cli("run", *arguments, "--out", driver_disk / "out")[0] == 0
    previous_lists = pd.read_parquet(driver_disk / "out/recommendations")
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "sh", driver_disk, disk]
    output = submit_job("run", *arguments, "--out", disk / "out", wrapper=wrapper, expected_status=2)
    assert "file system that all nodes share" in output
    assert "Pack blocks" not in output
    pd.testing.assert_frame_equal(pd.read_parquet(driver_disk / "out/recommendations"), previous_lists)


def test_dynamic_allocation_and_a_new_worker_give_a_complete_model(submit_job, processes, workers, directory):
    """On the real ml-1m where RECSYS_DATA has it."""
    real = Path(os.environ.get("RECSYS_DATA", "none"), "ml-1m/random/train.parquet")
    ratings, joined = real if real.exists() else directory / "ratings", []
    dynamic = {f"spark.dynamicAllocation.{name}": "true" for name in ("enabled", "shuffleTracking.enabled")}

    def add_worker_once(line):
        if "Pack blocks" in line:
            joined.append(workers[1]("late"))

    submit_job("run", "--ratings", ratings, "--out", directory / "grown", on_line=add_worker_once, conf=dynamic)
    assert joined[0].children() or "Asked to launch executor" in (directory / "late.log").read_text()
    processes.kill_process(joined[0])
    submit_job("recommend", directory / "grown/model", "--out", directory / "shrunk", conf=dynamic)
    first, second = (pd.read_parquet(directory / name / "recommendations") for name in ("grown", "shrunk"))
    assert first["user"].nunique() == pd.read_parquet(ratings)["user"].nunique()
    assert_same_lists(first, second)


def test_every_model_trains_and_serves(submit_job, directory):
    models = [word for name in MODELS if name != "buy-again" for word in ("--model", name)]
    quick = ["--set", "steps=4", "--set", "rounds=6", "--split", "random"]
    submit_job(
        "evaluate",
        "--ratings",
        directory / "log",
        "--items",
        directory / "items",
        *models,
        *quick,
        "--out",
        directory / "all",
    )
    metrics = json.loads((directory / "all/manifest.json").read_text())["metrics"]
    baseline = metrics.pop("popular")
    assert len(metrics) == len(MODELS) - 2 and metrics.pop("next-item")["ndcg"] > baseline["ndcg"]  # which only ranks
    assert all(
        result["ndcg"] > baseline["ndcg"] and result["rmse"] < baseline["rmse"] for result in metrics.values()
    ), metrics


def test_killed_executors_change_no_output(submit_job, cli, processes, workers, directory):
    inputs = ["--ratings", directory / "ratings", *BLEND, "--set", "early_stopping=false", "--set", "steps=25"]
    triggers = {
        "exact search": workers[2],
        "step 10,": workers[1]("second"),
    }  # in the block join, and in gradient training

    def kill_an_executor(line):
        for trigger in [trigger for trigger in triggers if trigger in line]:
            time.sleep(0.3)
            for executor in triggers.pop(trigger).children():
                processes.kill_process(executor)

    many_blocks = ["--set", "memory_budget=1MiB"]  # so that executors pool their sums, and hold copies for joins
    output = submit_job("run", *inputs, *many_blocks, "--out", directory / "disrupted", on_line=kill_an_executor)
    assert json.loads((directory / "disrupted/manifest.json").read_text())["data"]["ratings"]["blocks"] > FAN_IN
    assert not triggers and output.count("Lost executor") >= 2
    was_precompiled = [code.stat().st_mtime < ARCHIVE.stat().st_mtime for code in (directory / "second").rglob("*.nbc")]
    assert was_precompiled and np.mean(was_precompiled) > 0.8
    # With the same blocks, since the ranker's trees amplify the rounding differences between two partitionings.
    submit_job("run", *inputs, *many_blocks, "--out", directory / "undisturbed")
    assert cli("recommend", directory / "disrupted/model", "--out", directory / "served")[0] == 0
    undisturbed = pd.read_parquet(directory / "undisturbed/recommendations")
    for other in ("disrupted", "served"):
        assert_same_lists(pd.read_parquet(directory / other / "recommendations"), undisturbed)
