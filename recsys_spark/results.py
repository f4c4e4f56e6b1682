"""Detection of the output directories and nightly runs that recsys-spark writes."""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

from recsys_spark.files import Path

PRODUCT = "recsys-spark"
MANIFEST = "manifest.json"
LATEST_RUN_FILE = "latest.json"  # in the root of nightly runs, identifies the published run
FINISHED_RUN_FILE = (
    "finished.json"  # in a nightly run that has passed all gates, with the same fields as LATEST_RUN_FILE
)
NIGHTLY_RUN = re.compile(r"\d{4}-\d\d-\d\dT\d{4}-[0-9a-f]{8}")

P = TypeVar("P", bound=Path)


def is_output_directory(path: Path) -> bool:
    """Return whether `path` is an output directory or the root of nightly runs."""
    names = [child.name for child in path.list_children()]
    if MANIFEST in names:
        return f'"product": "{PRODUCT}"'.encode() in (path / MANIFEST).read()
    return any(map(NIGHTLY_RUN.fullmatch, names))


def find_published_run(root: Path) -> dict[str, Any] | None:
    """Return the record of the published nightly run under `root`, or None if there is none. Writes nothing.

    If `latest.json` is missing or corrupt, the latest run with a valid `finished.json` is the published one.
    """
    return read_run_record(root / LATEST_RUN_FILE) or select_latest_run(read_finished_runs(root))


def list_run_directories(root: P) -> list[P]:
    """Return the directories of the nightly runs under `root`, oldest first."""
    directories = [path for path in root.list_children() if NIGHTLY_RUN.fullmatch(path.name)]
    return sorted(directories, key=lambda path: path.name)


def read_finished_runs(root: Path) -> list[dict[str, Any]]:
    """Return the valid `finished.json` records of the runs under `root`."""
    records = {path.name: read_run_record(path / FINISHED_RUN_FILE) for path in list_run_directories(root)}
    return [record for name, record in records.items() if record and record["name"] == name]


def select_latest_run(records: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the record with the latest `until`, and among those the one that finished last."""
    return max(records, key=lambda run: (datetime.fromisoformat(run["until"]), run.get("finished", "")), default=None)


def read_run_record(path: Path) -> dict[str, Any] | None:
    """Parse a `latest.json` or `finished.json`. Return None if it is missing or corrupt; other I/O errors propagate."""
    try:
        content = path.read()
    except OSError:
        if path.exists():
            raise
        return None
    try:
        record: dict[str, Any] = json.loads(content)
        has_valid_name = NIGHTLY_RUN.fullmatch(record["name"]) is not None
        has_time_zone = datetime.fromisoformat(record["until"]).tzinfo is not None
    except (ValueError, KeyError, TypeError):
        return None
    return record if has_valid_name and has_time_zone else None
