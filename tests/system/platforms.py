"""The scenarios that every platform must pass, and what their tests share."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

JAR_DIRECTORY = Path("build/jars").absolute()
NIGHTLY_STEPS = ("check", "evaluate", "run", "similar", "publish")


def fetch_jars(*artifacts):
    """Return the paths of the Maven `artifacts`, each written as group:name:version."""
    paths = [JAR_DIRECTORY / "{}-{}.jar".format(*artifact.split(":")[1:]) for artifact in artifacts]
    for artifact, path in zip(artifacts, paths, strict=True):
        if not path.exists():
            arguments = [f"-Dartifact={artifact}", f"-DoutputDirectory={JAR_DIRECTORY}"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", "dependency:copy", *arguments], check=True)
    return paths


def get_hadoop_version(spark_home):
    return next(Path(spark_home, "jars").glob("hadoop-client-api-*")).stem.rpartition("-")[2]


def assert_same_lists(one, other):
    """Other blocks round sums in another way, so near ties may swap."""
    one, other = (table.sort_values(["user", "rank"], ignore_index=True) for table in (one, other))
    score_difference = (one["score"] - other["score"]).abs().max()
    equal_share = (one["item"] == other["item"]).mean()
    print(f"{equal_share:.2%} of {len(one):,} rows are equal; scores differ by up to {score_difference:.2g}")
    assert one["user"].equals(other["user"])
    assert equal_share > 0.995
    assert_allclose(one["score"], other["score"], rtol=2e-3, atol=2e-3)


@dataclass
class Platform:
    """`root` is a URI under which the files of the fixture `inputs` have been copied."""

    root: str
    start_job: Callable  # from a command and its arguments to a process with piped output
    download_path: Callable  # from a URI to the local copy of that file or directory
    kill_driver: Callable  # from the process of a job
    list_names: Callable  # from the URI of a directory to the names in it

    def run_job(self, *arguments, expected_status=0):
        process = self.start_job(*arguments)
        output = process.stdout.read()
        assert process.wait() == expected_status, output[-6000:]
        return output

    def read_lists(self, uri):
        return pd.read_parquet(self.download_path(f"{uri}/recommendations"))


def compute_local_lists(inputs):
    if not (inputs / "local").exists():
        command = [
            sys.executable,
            "-m",
            "recsys_spark",
            "run",
            "--ratings",
            inputs / "sales",
            "--out",
            inputs / "local",
        ]
        subprocess.run(command, check=True, env={"PATH": os.defpath})
    return pd.read_parquet(inputs / "local/recommendations")


def check_default_model(platform, inputs):
    output_uri = f"{platform.root}/default"
    platform.run_job("run", "--ratings", f"{platform.root}/sales", "--out", output_uri, "--set", "engine=spark")
    assert_same_lists(platform.read_lists(output_uri), compute_local_lists(inputs))


def check_overwrite_and_killed_driver(platform, wait_until):
    parent_uri = f"{platform.root}/replaced"
    output_uri = f"{parent_uri}/lists"
    arguments = [
        "run",
        "--ratings",
        f"{platform.root}/ratings",
        "--set",
        "engine=spark",
        "--out",
        output_uri,
        "--overwrite",
    ]
    platform.run_job(*arguments, "--model", "popular", "--n", 2)
    process = platform.start_job(*arguments)
    wait_until(lambda: len(platform.list_names(parent_uri)) > 1, 300)  # The run has its staging directory.
    platform.kill_driver(process)
    assert platform.read_lists(output_uri)["rank"].max() == 2
    platform.run_job(*arguments, "--model", "popular", "--n", 3)
    assert platform.read_lists(output_uri)["rank"].max() == 3
    assert platform.list_names(parent_uri) == ["lists"]


def run_nightly_steps(platform, until, *settings):
    """Run all steps, and return the content of latest.json."""
    arguments = [
        "--until",
        until,
        "--ratings",
        f"{platform.root}/ratings",
        "--out",
        f"{platform.root}/nightly",
        "--model",
        "ease",
    ]
    for step in NIGHTLY_STEPS:
        platform.run_job(
            "nightly", step, *arguments, "--set", "timestamp_column=none", "--set", "objective=ranking", *settings
        )
    record = json.loads(platform.download_path(f"{platform.root}/nightly/latest.json").read_text())
    assert record["until"].startswith(until)
    run_names = sorted(platform.list_names(f"{platform.root}/nightly/{record['name']}"))
    assert run_names == ["finished.json", "input", "quality", "run", "similar", "targets"]
    assert pd.read_parquet(platform.download_path(record["recommendations"]))["user"].nunique() == 300
    return record
