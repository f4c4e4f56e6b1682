"""Sequences of nightly runs: publishing, comparisons with the published run, backfills and pruning."""

import json
import os
import shutil

import pytest
import tomli_w

from recsys_spark.pipeline.nightly import STEPS
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.cli.helpers import run_nightly_steps

FIRST_RUN_DATE = "2026-03-20"


@pytest.fixture(scope="module")
def interactions():
    return generate_shop(users=300).log


@pytest.fixture(scope="module")
def config_path(interactions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    interactions.to_csv(directory / "log.csv", index=False)
    config = {
        "ratings": str(directory / "log.csv"),
        "model": "user-knn",
        "keep": 1,
        "events": EVENTS,
        "quality_tolerance": 0.6,
    }
    (directory / "config.toml").write_text(tomli_w.dumps(config))
    return directory / "config.toml"


@pytest.fixture(scope="module")
def first_run_root(config_path, tmp_path_factory):
    """Return an output root with one published run, which tests must not modify."""
    root = tmp_path_factory.mktemp("first_run") / "out"
    assert "Published" in run_nightly_steps(FIRST_RUN_DATE, "--config", config_path, "--out", root)
    return root


@pytest.fixture
def root(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def first_record(first_run_root, root):
    """Copy the published run to `root`, and return its record."""
    shutil.copytree(first_run_root, root)
    return read_pointer(root)


@pytest.fixture
def run_nightly(config_path, root):
    def run_steps(until, *flags, steps=STEPS):
        return run_nightly_steps(until, "--config", config_path, "--out", root, *flags, steps=steps)

    return run_steps


def read_pointer(root):
    return json.loads((root / "latest.json").read_text())


def test_rows_after_the_cutoff_are_ignored(first_record, interactions):
    assert first_record["rows"] == (interactions["timestamp"] <= FIRST_RUN_DATE).sum()


def test_retry_does_not_modify_the_published_run(run_nightly, first_record, root):
    assert "already published" in run_nightly(FIRST_RUN_DATE, steps=["run"])
    assert read_pointer(root) == first_record


def test_backfill_does_not_move_the_pointer(run_nightly, first_record, root):
    assert "still points to the later run" in run_nightly("2026-03-01")
    assert read_pointer(root) == first_record


@pytest.mark.parametrize(
    ("until", "settings", "message"),
    [
        ("2026-05-01", [], "is stale"),
        ("2026-03-21", ["since=2026-02-01"], "has shrunk"),
        ("2026-03-21", ["neighbors=1", "min_similarity=0.0", "exploration=1"], "nDCG fell"),
    ],
    ids=["freshness", "row_count", "quality"],
)
def test_failed_gate_does_not_move_the_pointer(run_nightly, first_record, root, until, settings, message):
    assert message in run_nightly(until, *(f"--set={setting}" for setting in settings))
    assert read_pointer(root) == first_record


def test_superseded_run_is_pruned_one_step_after_its_successor_is_published(run_nightly, first_record, root):
    assert "Published" in run_nightly("2026-03-22")
    assert (root / first_record["name"]).exists()
    assert "already published" in run_nightly("2026-03-22", steps=["check"])
    assert [path.parent.name[:10] for path in root.glob("*/run")] == ["2026-03-22"]


def test_rise_in_fallback_share_stops_publishing(run_nightly, interactions, tmp_path):
    ensemble_flags = ["--model", "auto", "--set", 'members=["ease", "user-knn"]', "--set", "seen=all"]
    assert "Published" in run_nightly("2026-03-20", *ensemble_flags)
    assert "popular" in run_nightly("2026-03-21", *ensemble_flags, steps=["check", "evaluate"])

    # No two users share an item, so collaborative filtering finds no neighbors.
    disjoint_items = interactions["item"] + interactions["user"].astype(str)
    interactions.assign(item=disjoint_items).to_csv(tmp_path / "disjoint.csv", index=False)
    output = run_nightly("2026-03-21", *ensemble_flags, "--ratings", tmp_path / "disjoint.csv", steps=STEPS[2:])
    assert "fallback rose from 0.0% to 100.0%" in output


def test_interleaved_backfill_runs_all_finish_and_the_latest_is_published(run_nightly, root):
    dates = ["2026-03-03", "2026-03-04", "2026-03-01", "2026-03-02"]
    for step in STEPS:
        for date in dates:
            assert "Error" not in run_nightly(date, "--model", "popular", "--set", "quality_tolerance=1", steps=[step])
    assert read_pointer(root)["name"].startswith("2026-03-04")


def test_abandoned_run_is_pruned(run_nightly, first_record, root):
    run_nightly("2026-02-01", steps=["check"])
    [abandoned_directory] = root.glob("2026-02-01*")
    for path in abandoned_directory.rglob("*"):
        os.utime(path, (0, 0))
    run_nightly(FIRST_RUN_DATE, steps=["check"])
    assert not abandoned_directory.exists()


def test_seen_auto_keeps_the_decision_of_the_published_run(run_nightly, first_record, root):
    assert first_record["seen"] == "all"
    assert "Published" in run_nightly("2026-03-22", "--set", "seen=auto")
    assert read_pointer(root)["seen"] == "all"


def test_seen_auto_is_decided_on_the_first_night(run_nightly, root):
    assert "Published" in run_nightly(FIRST_RUN_DATE, "--set", "seen=auto", "--model", "buy-again")
    assert "view" not in read_pointer(root)["seen"]
    assert read_pointer(root)["seen"] != "all"


@pytest.mark.parametrize("ranker", ["linear", "trees", "item-knn"])
def test_a_night_trains_the_members_and_the_ranker_that_it_evaluated(run_nightly, root, ranker):
    members = ["item-knn"] if ranker == "item-knn" else ["spectral", "item-knn"]
    flags = ["--model", "auto", "--set", f"members={json.dumps(members)}", "--set", f"ranker={ranker}"]
    run_nightly(FIRST_RUN_DATE, *flags, steps=["check", "evaluate"])
    run_nightly(FIRST_RUN_DATE, "--model", "auto", steps=["run"])  # On its own, it would select other members.
    [manifest_path] = root.glob("*/run/manifest.json")
    trained = json.loads(manifest_path.read_text())["blend"]["ranking"]
    assert (trained["members"], trained["ranker"]) == (members, ranker)
