"""Publication of nightly runs: marking a run as finished, updating `latest.json`, and deleting old runs."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from recsys_spark import run_log
from recsys_spark.dataset.timeline import DAY
from recsys_spark.errors import InputError
from recsys_spark.files import Path
from recsys_spark.results import (
    FINISHED_RUN_FILE,
    LATEST_RUN_FILE,
    list_run_directories,
    read_finished_runs,
    read_run_record,
    select_latest_run,
)
from recsys_spark.storage.output import is_unmodified_output

ABANDONED_RUN_TIMEOUT = 2 * DAY  # An unfinished run is abandoned after this many seconds without a modification.


def mark_finished(run_directory: Path, record: dict[str, Any]) -> None:
    """Write `record` and the current time to `finished.json` in `run_directory`."""
    _write_record(run_directory / FINISHED_RUN_FILE, record | {"finished": datetime.now(timezone.utc).isoformat()})


def update_pointer(root: Path) -> dict[str, Any]:
    """Point `latest.json` in `root` to the latest finished run. Return its record, which is empty if there is none.

    Runs may publish concurrently, so each reads the pointer again after it has written.
    """
    while True:
        published = read_run_record(root / LATEST_RUN_FILE)
        latest = select_latest_run(filter(None, [published, *read_finished_runs(root)]))
        if latest is None or latest == published:
            return latest or {}
        _write_record(root / LATEST_RUN_FILE, latest)


def recover_pointer(root: Path) -> dict[str, Any]:
    """Return the record in `latest.json`, after rebuilding that file from the finished runs if it is not valid."""
    if published := read_run_record(root / LATEST_RUN_FILE):
        return published
    if (root / LATEST_RUN_FILE).exists():
        run_log.log.warning(
            "%s is corrupt. The latest run with a valid %s replaces it.", root / LATEST_RUN_FILE, FINISHED_RUN_FILE
        )
    return update_pointer(root)


def prune_runs(root: Path, keep: int, protected_names: Collection[str | None]) -> None:
    """Delete the finished or abandoned runs before the last `keep`, except the published one and `protected_names`."""
    published_name = (read_run_record(root / LATEST_RUN_FILE) or {}).get("name")
    with suppress(OSError):  # A concurrent run may be deleting the same directories.
        ended_runs = [
            run for run in list_run_directories(root) if (run / FINISHED_RUN_FILE).exists() or _is_abandoned(run)
        ]
        for run in ended_runs[:-keep]:
            if run.name == published_name or run.name in protected_names:
                continue
            if _contains_only_outputs(run):
                run.delete()
            else:
                run_log.log.warning("%s is kept, because it contains files that no valid manifest lists", run)


def _contains_only_outputs(run_directory: Path) -> bool:
    """Return whether deleting `run_directory` would remove only files that the pipeline wrote."""
    try:
        return all(
            FINISHED_RUN_FILE in child.name or is_unmodified_output(child) for child in run_directory.list_children()
        )
    except InputError:  # A corrupt manifest in an old run must not fail the current run.
        return False


def _is_abandoned(run_directory: Path) -> bool:
    modification_times = [(run_directory / name).get_modification_time() for name, _ in run_directory.walk()]
    last_modified = max(modification_times or [run_directory.get_modification_time()])
    return time.time() - last_modified > ABANDONED_RUN_TIMEOUT


def _write_record(path: Path, record: dict[str, Any]) -> None:
    path.write_atomically(json.dumps(record, indent=2).encode())
