"""The nightly gates and the recovery of latest.json, through the command line."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from recsys_spark.pipeline.nightly import STEPS
from tests.cli.helpers import run_nightly_steps

FRIDAY = "2026-03-06T23:00"
SATURDAY = "2026-03-07T02:00"
MONDAY = "2026-03-09T02:00"
LEGACY_FIELDS = "name until rows ndcg fallback_share guest_share recommendations popular similar model finished"


def make_weekday_log(item_count=100):
    """Return four weeks of purchases by 80 users, made at noon from Monday to Friday."""
    rng = np.random.default_rng(0)
    days = pd.bdate_range(end="2026-03-06 12:00", periods=20, normalize=False)
    columns = {"user": rng.integers(0, 80, 400), "item": rng.integers(0, item_count, 400)}
    return pd.DataFrame(columns | {"timestamp": days.repeat(20)})


@pytest.fixture(scope="module")
def friday_root(tmp_path_factory):
    """Return an output root in which Friday's run is published. Tests modify only copies of it."""
    directory = tmp_path_factory.mktemp("friday")
    make_weekday_log().to_csv(directory / "log.csv", index=False)
    flags = ["--ratings", directory / "log.csv", "--out", directory / "out", "--model", "popular"]
    assert "Published" in run_nightly_steps(FRIDAY, *flags)
    return directory / "out"


@pytest.fixture
def run_nightly(tmp_path):
    """Return a function that runs steps until one fails, and returns the output of the last."""
    make_weekday_log().to_csv(tmp_path / "log.csv", index=False)
    common_flags = ["--ratings", tmp_path / "log.csv", "--out", tmp_path / "out", "--model", "popular"]

    def run_steps(until, *flags, steps=STEPS):
        return run_nightly_steps(until, *common_flags, *flags, steps=steps)

    return run_steps


@pytest.fixture
def write_table(tmp_path):
    def write_csv(**columns):
        pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv"

    return write_csv


def read_pointer(tmp_path):
    return json.loads((tmp_path / "out/latest.json").read_text())


def test_truncated_candidates_stop_the_first_run(run_nightly, write_table):
    assert "below min_candidate_coverage" in run_nightly(FRIDAY, "--candidates", write_table(item=[0]))


def test_short_lists_stop_the_first_run(run_nightly, write_table):
    assert "the mean list length is" in run_nightly(FRIDAY, "--exclude", write_table(item=range(2, 100)))


def test_empty_recommendations_are_not_published(run_nightly, write_table):
    seen_pair = make_weekday_log().loc[:0, ["user", "item"]]
    flags = ["--candidates", write_table(**seen_pair), "--set", "min_candidate_coverage=0"]
    assert "has no rows" in run_nightly(FRIDAY, *flags)


def test_catalog_smaller_than_n_is_published(run_nightly, write_table, tmp_path):
    make_weekday_log(item_count=5).to_csv(tmp_path / "log.csv", index=False)
    assert "Published" in run_nightly(FRIDAY, "--candidates", write_table(item=range(5)))


def test_model_significantly_below_a_baseline_stops_the_run(run_nightly, tmp_path):
    log = make_weekday_log()
    log.assign(item=log["user"]).to_csv(tmp_path / "log.csv", index=False)
    assert "below that of buy-again" in run_nightly(FRIDAY, "--set", "seen=[]", steps=["evaluate"])


def test_shop_closed_at_weekends_passes_check_on_monday(run_nightly):
    assert "Error" not in run_nightly(MONDAY, steps=["check"])


def test_legacy_pointer_is_replaced(run_nightly, friday_root, tmp_path):
    shutil.copytree(friday_root, tmp_path / "out")
    legacy_record = {field: read_pointer(tmp_path)[field] for field in LEGACY_FIELDS.split()}
    (tmp_path / "out/latest.json").write_text(json.dumps(legacy_record))
    assert "Published" in run_nightly(SATURDAY)


def test_corrupt_pointer_is_restored_from_finished_run(run_nightly, friday_root, tmp_path):
    shutil.copytree(friday_root, tmp_path / "out")
    expected = read_pointer(tmp_path)
    (tmp_path / "out/latest.json").write_text("")
    run_nightly(SATURDAY, steps=["check"])
    assert read_pointer(tmp_path) == expected


def test_corrupt_files_of_an_old_run_do_not_stop_publishing(run_nightly, tmp_path):
    old_run = tmp_path / "out/2026-03-01T0200-0123abcd"
    (old_run / "input").mkdir(parents=True)
    for path in (old_run / "finished.json", old_run / "input/manifest.json", tmp_path / "out/latest.json"):
        path.write_text("")
    assert "Published" in run_nightly(FRIDAY, "--set", "keep=1")


def test_excluded_users_are_ignored_by_every_step(run_nightly, write_table, tmp_path):
    run_nightly(FRIDAY, "--exclude-users", write_table(user=range(60)))
    record = read_pointer(tmp_path)
    evaluation = json.loads((tmp_path / "out" / record["name"] / "quality/manifest.json").read_text())
    expected_rows = (make_weekday_log()["user"] >= 60).sum()
    assert record["rows"] == expected_rows
    assert evaluation["inputs"]["ratings"]["rows"] == expected_rows
