"""The training and batch serving commands, end to end."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from recsys_spark.cli.app import main
from recsys_spark.engine.spark.hadoop import HadoopPath
from recsys_spark.models.registry import MODELS
from tests.cli.helpers import run_successfully

CUSTOM_CSV_FLAGS = ["--set", "separator=!", "--set", "header=false"]


@pytest.fixture(scope="module")
def inputs(films, tmp_path_factory):
    ratings, _ = films
    directory = tmp_path_factory.mktemp("inputs")
    ratings.to_parquet(directory / "ratings.parquet")
    ratings[:50].to_csv(directory / "pairs.csv", index=False)
    return SimpleNamespace(ratings=directory / "ratings.parquet", pairs=directory / "pairs.csv")


@pytest.fixture(scope="module")
def finished_run(inputs, tmp_path_factory):
    """Return the output directory and the log of one `run` of user-knn."""
    directory = tmp_path_factory.mktemp("run") / "out"
    training_flags = ["--ratings", inputs.ratings, "--model", "user-knn"]
    log = run_successfully("run", *training_flags, "--pairs", inputs.pairs, "--n", 3, "--out", directory)
    return SimpleNamespace(directory=directory, log=log)


@pytest.fixture(scope="module")
def model_directory(inputs, tmp_path_factory):
    """Return the output directory of `train`, with the same data and model as `finished_run`."""
    directory = tmp_path_factory.mktemp("train") / "model"
    run_successfully("train", "--ratings", inputs.ratings, "--model", "user-knn", "--out", directory)
    return directory


def run_subprocess(program, *arguments, **environment_overrides):
    """Run `program` from this Python environment, without the Spark variables of the test process."""
    scripts_directory = Path(sys.executable).parent
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK"))}
    environment["PATH"] = f"{scripts_directory}{os.pathsep}{os.environ['PATH']}"
    command = [scripts_directory / program, *arguments]
    return subprocess.run(command, env=environment | environment_overrides, capture_output=True, text=True)


def test_run_logs_row_count_and_fallback_share(finished_run):
    assert "recommendations: 900 rows, 0.0% of them fallback" in finished_run.log


def test_run_manifest_records_inputs_settings_and_durations(finished_run):
    manifest = json.loads((finished_run.directory / "manifest.json").read_text())
    assert manifest["inputs"]["ratings"]["users"] == 300
    assert manifest["settings"]["rating"]["similarity"] == "residual"
    assert "Recommend" in manifest["seconds"]


def test_train_then_recommend_equals_run(finished_run, model_directory, tmp_path):
    run_successfully("recommend", model_directory, "--n", 3, "--out", tmp_path / "out")
    expected = pd.read_parquet(finished_run.directory / "recommendations")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/recommendations"), expected)


def test_predict_equals_run(finished_run, inputs, tmp_path):
    run_successfully("predict", finished_run.directory / "model", "--pairs", inputs.pairs, "--out", tmp_path / "out")
    expected = pd.read_parquet(finished_run.directory / "predictions")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/predictions"), expected)


def test_similar_writes_n_ranked_neighbors(model_directory, tmp_path):
    run_successfully("similar", model_directory, "--of", "items", "--n", 2, "--out", tmp_path / "out")
    neighbors = pd.read_parquet(tmp_path / "out/similar")
    assert list(neighbors.columns) == ["item", "neighbor", "similarity", "rank"]
    assert set(neighbors["rank"]) == {1, 2}


def test_explain_shows_the_recommendation_score(finished_run, model_directory):
    top_row = pd.read_parquet(finished_run.directory / "recommendations").iloc[0]
    output = run_successfully("explain", model_directory, "--user", 1)
    assert f"item {top_row['item']}: score {top_row['score']:.4f}" in output


def test_output_directory_that_contains_an_input_is_rejected(cli, finished_run):
    directory = finished_run.directory
    status, output = cli("recommend", directory / "model", "--out", directory, "--overwrite")
    assert status == 2
    assert "inside the output" in output


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "r.csv does not exist"),
        ("", [], "r.csv is empty"),
        ("user,item\n", [], "r.csv has no rows"),
        ("user,thing\n1,2\n", [], "r.csv has no item column"),
        ("user,item\n1,2\n", ["--set", "sed=1"], "Did you mean 'seed'"),
        ("user,item\n1,2\n", ["--model", "userknn"], "Did you mean 'user-knn'"),
        ("user,item\n1,2\n", ["--n", "0"], "n=0 is not allowed"),
        ("user,item\n1,2\n", ["--set", "objective=rating"], "no ratings to predict"),
    ],
)
def test_invalid_input_exits_with_status_2_and_writes_nothing(cli, tmp_path, content, flags, message):
    if content is not None:
        (tmp_path / "r.csv").write_text(content)
    status, output = cli("run", "--ratings", tmp_path / "r.csv", "--out", tmp_path / "out", *flags)
    assert status == 2
    assert message in output.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} <= {"r.csv"}


def test_models_lists_every_model():
    lines = run_successfully("models").splitlines()
    assert [line.split()[0] for line in lines[: len(MODELS)]] == list(MODELS)


def test_models_shows_the_hyperparameters_of_one_model():
    assert "`shrinkage`" in run_successfully("models", "item-knn")


def test_demo_subprocess_writes_only_info_lines_to_stderr():
    process = run_subprocess("recsys-spark", "demo", "--model", "item-knn")
    assert process.returncode == 0, process.stderr
    assert "A visitor who has just looked at" in process.stdout
    assert [line for line in process.stderr.splitlines() if " INFO " not in line] == []


def test_missing_java_is_reported_in_one_line(tmp_path):
    process = run_subprocess("recsys-spark", "demo", "--set", "engine=spark", JAVA_HOME=str(tmp_path))
    assert process.returncode == 2
    assert process.stderr.count("\n") == 1
    assert "Java 17" in process.stderr


def test_invalid_pairs_are_rejected_before_training(cli, inputs, tmp_path):
    pairs_path = tmp_path / "pairs.csv"
    pairs_path.write_text("foo,bar\n1,2\n")
    status, output = cli("run", "--ratings", inputs.ratings, "--pairs", pairs_path, "--out", tmp_path / "out")
    assert status == 2
    assert "pairs.csv has no user column" in output
    assert "Fit" not in output


def test_colon_in_a_relative_path_is_not_a_scheme(spark):
    assert HadoopPath(spark, "T02:00").local_path.name == "T02:00"


def test_paths_with_colons_can_be_globbed_overwritten_and_loaded(films, tmp_path):
    ratings, _ = films
    ratings.to_parquet(tmp_path / "ratings.parquet")
    (tmp_path / "log 10:30.txt").touch()
    run_directory = tmp_path / "T02:00/at:3"
    flags = ["--ratings", tmp_path / "rat*.parquet", "--model", "item-knn", "--overwrite"]
    for _ in range(2):
        run_successfully("run", *flags, "--out", run_directory)
    run_successfully("recommend", run_directory, "--out", tmp_path / "again:4")
    assert len(pd.read_parquet(tmp_path / "again:4/recommendations")) == 3000


def test_csv_settings_apply_to_the_history_of_explain(model_directory, tmp_path):
    history_path = tmp_path / "history.csv"
    history_path.write_text("1!2\n1!3\n")
    flags = ["--user", 1, "--history", history_path, "--n", 1000, *CUSTOM_CSV_FLAGS]
    output = run_successfully("explain", model_directory, *flags)
    assert "item 1: score" in output
    assert "item 2: score" not in output


def test_csv_settings_apply_to_the_items_of_similar(model_directory, tmp_path):
    items_path = tmp_path / "items.csv"
    items_path.write_text("1!first\n2!second\n")
    flags = ["--of", "items", "--items", items_path, *CUSTOM_CSV_FLAGS]
    run_successfully("similar", model_directory, *flags, "--out", tmp_path / "out")
    assert len(pd.read_parquet(tmp_path / "out/similar")) > 0


def test_control_characters_from_input_data_are_escaped(cli, tmp_path):
    control_sequence = "\x1b]0;owned\x07\x9b2J"
    ratings_path = tmp_path / "ratings"
    items = [f"a{control_sequence}", f"b{control_sequence}"]
    pd.DataFrame({"user": [1, 2], "item": items, control_sequence: 0}).to_parquet(ratings_path)
    commands = [
        ["train", "--ratings", ratings_path, "--model", "popular", "--out", tmp_path / "model"],
        ["explain", tmp_path / "model", "--user", 1],
        ["train", "--ratings", ratings_path, "--set", "item_column=x", "--out", tmp_path / "failed"],
    ]
    output = "".join(cli(*command)[1] for command in commands)
    assert output.count(r"\x1b]0;owned\x07\x9b2J") >= 3
    assert set(output).isdisjoint("\x1b\x07\x9b")


@pytest.mark.slow
def test_submitted_job_merges_cluster_defaults_properties_file_and_utc(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text("spark.sql.globalTempDatabase cluster_default\n")
    (tmp_path / "job.py").write_text(
        "from recsys_spark.cli import session\n"
        "spark = session.start()\n"
        "print(*map(spark.conf.get, ['spark.sql.globalTempDatabase', 'spark.app.name', 'spark.sql.session.timeZone']))"
    )
    (tmp_path / "job.conf").write_text("# a comment\n\nspark.master  local[1]\r\nspark.app.name = two words")
    command = [Path("jobs/submit").resolve(), tmp_path / "job.conf", tmp_path / "job.py"]
    process = run_subprocess(*command, SPARK_CONF_DIR=str(tmp_path), TZ="Asia/Tokyo")
    assert "cluster_default two words UTC" in process.stdout


@pytest.mark.parametrize("arguments", [["models"], ["--help"]])
def test_main_returns_on_success(arguments):
    assert main(arguments) is None
