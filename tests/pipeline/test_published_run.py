"""Finding the published nightly run, also when its records are corrupt."""

import json

import pytest

from recsys_spark.files import LocalPath
from recsys_spark.results import FINISHED_RUN_FILE, LATEST_RUN_FILE, find_published_run

CORRUPT_CONTENTS = [b"", b'{"name": "2026-03', b"\0\xff\0", b"{}", b"[]", b"null", b'{"name": "x", "until": 1}']


def write_finished_run(root, day):
    record = {"name": f"2026-03-{day:02}T0200-0123abcd", "until": f"2026-03-{day:02}T02:00:00+00:00"}
    (root / record["name"]).mkdir()
    (root / record["name"] / FINISHED_RUN_FILE).write_text(json.dumps(record))
    return record


def test_valid_pointer_takes_precedence_over_finished_runs(tmp_path):
    published = write_finished_run(tmp_path, 1)
    write_finished_run(tmp_path, 2)
    (tmp_path / LATEST_RUN_FILE).write_text(json.dumps(published))
    assert find_published_run(LocalPath(str(tmp_path))) == published


@pytest.mark.parametrize("content", CORRUPT_CONTENTS)
def test_corrupt_pointer_falls_back_to_latest_finished_run(tmp_path, content):
    write_finished_run(tmp_path, 1)
    latest = write_finished_run(tmp_path, 2)
    (tmp_path / LATEST_RUN_FILE).write_bytes(content)
    assert find_published_run(LocalPath(str(tmp_path))) == latest


@pytest.mark.parametrize("content", CORRUPT_CONTENTS)
def test_corrupt_finished_record_is_skipped(tmp_path, content):
    intact = write_finished_run(tmp_path, 1)
    corrupt = write_finished_run(tmp_path, 2)
    (tmp_path / corrupt["name"] / FINISHED_RUN_FILE).write_bytes(content)
    assert find_published_run(LocalPath(str(tmp_path))) == intact


def test_directory_without_runs_has_no_published_run(tmp_path):
    assert find_published_run(LocalPath(str(tmp_path))) is None
