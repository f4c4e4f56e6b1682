"""Atomic output directories: a result is written to a staging directory, then moved to its target."""

from __future__ import annotations

import errno
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any, TypeVar

from recsys_spark import run_log
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.parquet import write_table
from recsys_spark.errors import SettingError, StorageError, format_flag
from recsys_spark.files import IN_PLACE_STAGING_NAME, TABLE_PREFIX, URI, IncompleteWriteError, Path, is_mount_point
from recsys_spark.results import MANIFEST
from recsys_spark.storage import atomic_replace, manifest

P = TypeVar("P", bound=Path)
STAGING_NAME = re.compile(r"(?:\.(?P<name>.+))?\.(?P<kind>work|old|gone)-(?P<run>[0-9a-f]{32})", re.DOTALL)


class OutputWriter:
    """Stages a result and publishes it at `target`. An existing result is replaced only if `overwrite` is true.

    Next to the target, `.NAME.work-ID` contains a run's unfinished result, and `.NAME.old-ID` the result it replaces.

    If the target is a mount point or its parent is read-only, they are `.work-ID` and `.old-ID` inside the target.
    """

    def __init__(self, target: Path, overwrite: bool) -> None:
        if target.text.startswith(TABLE_PREFIX):
            raise SettingError(
                f"{target.text.partition('/')[0]} is a catalog table, but results are written to a directory. "
                f"Pass a path, and name the table with {format_flag('out_table')}.",
                "out",
            )
        self.target = target.resolved
        self.overwrite = overwrite
        self.display_name = str(target)
        self.run_id = uuid.uuid4().hex
        local_path = self.target.local_path
        self.is_in_place = is_mount_point(local_path) if local_path else self.target.parent == self.target
        self.facts: dict[str, Any] = {}  # metadata for the manifest

    @property
    def work_directory(self) -> Path:
        """This run's staging directory, which is deleted when the run ends."""
        return self._get_staging_path("work", self.run_id)

    @property
    def directory(self) -> Path:
        """The directory whose content is published at `target`."""
        return self.work_directory / "result"

    def write_table(self, name: str, table: ResultTable) -> None:
        """Write `table` as the Parquet table `name` of the result."""
        with run_log.log_stage(f"Write {name}"):
            table.write(self.directory / name)

    def start_run(self, inputs: Iterable[str]) -> None:
        """Recover from interrupted runs, validate the target, and create the staging directory.

        Raise StorageError if the target cannot be written or replaced, and SettingError if it contains any of `inputs`.
        """
        with atomic_replace.lock_directory(self.target):
            self.restore_previous_result()
            self._validate_target()
        for source in inputs:
            is_comparable = source.startswith(f"{self.target.scheme}:") or not (
                URI.match(source) or source.startswith(TABLE_PREFIX)
            )
            if is_comparable and self.target.with_text(source).is_within(self.target):
                raise SettingError(
                    f"{source} is inside the output directory {self.display_name}, which would replace it. Choose "
                    "another "
                    f"{format_flag('out')}.",
                    "out",
                )
        try:
            self._create_work_directory()
        except OSError as error:
            raise StorageError(
                f"{self.display_name} cannot be written: {error}. Choose another {format_flag('out')}.",
                self.display_name,
            ) from error

    def _create_work_directory(self) -> None:
        try:
            (self.work_directory / "running").write(b"")
        except OSError as error:
            if self.is_in_place or error.errno == errno.ENOSPC or not self.target.is_directory():
                raise
            self.is_in_place = True
            (self.work_directory / "running").write(b"")
        self.directory.make_directory()

    def restore_previous_result(self) -> None:
        """Restore the previous result if a run was killed while replacing it."""
        staged_results = {
            run_id: path / "result"
            for run_id, path in _find_staging_directories(self.target, "work").items()
            if (path / "moving").exists()
        }
        backups = _find_staging_directories(self.target, "old")
        for run_id in staged_results.keys() | backups.keys():
            atomic_replace.restore_directory(self.target, backups.get(run_id), staged_results.get(run_id))

    def publish(self, record: run_log.RunRecord) -> None:
        """Write the rejected rows and the manifest of `record`, then move the result to the target."""
        for name, rows in record.rejected_rows.items():
            write_table(self.directory / f"set_aside/{name}", [rows])
        _require_part_files(self.directory)
        manifest.write_manifest(self.directory, record, self.facts)
        with atomic_replace.lock_directory(self.target):
            self._replace_target()
            self._delete_staging_directories()

    def _replace_target(self) -> None:
        self._validate_target()
        self.check_not_superseded()
        (self.work_directory / "moving").write(b"")
        try:
            atomic_replace.replace_directory(self.directory, self.target, self._get_staging_path("old", self.run_id))
        except BaseException:
            self.restore_previous_result()
            raise

    def _delete_staging_directories(self) -> None:
        directories = [
            path for kind in ("work", "old", "gone") for path in _find_staging_directories(self.target, kind).values()
        ]
        for directory in directories:
            if directory.renames_atomically:
                # Rename first, so that a concurrent run cannot publish a partially deleted directory.
                with suppress(OSError):
                    trash_directory = self._get_staging_path("gone", uuid.uuid4().hex)
                    directory.rename_to(trash_directory)
                    trash_directory.delete()
            else:
                for path in (directory / "running", directory / "moving", directory / MANIFEST, directory):
                    path.delete()

    def check_not_superseded(self) -> None:
        """Raise StorageError if a concurrent run finished first and deleted the staging directory of this run."""
        if not (self.work_directory / "running").exists():
            raise StorageError(
                f"Another run finished {self.display_name} first, and its result is kept. Run again to replace it.",
                self.display_name,
            )

    def _validate_target(self) -> None:
        """Raise StorageError unless the target is absent, empty, or an unmodified result that may be overwritten."""
        if not self.target.exists():
            return
        if self.target.is_directory() and all(IN_PLACE_STAGING_NAME.fullmatch(name) for name in self.target.scan()):
            return
        result_manifest = manifest.read_manifest(self.target)
        if result_manifest is None:
            raise StorageError(
                f"{self.display_name} exists and is not a result of recsys-spark, so it was not modified. "
                "Choose a new or empty directory.",
                self.display_name,
            )
        if not self.overwrite:
            raise StorageError(
                f"{self.display_name} already contains a result. Add {format_flag('overwrite', True)} to replace it, "
                "or choose another directory.",
                self.display_name,
            )
        if file_name := _find_unlisted_file(self.target, result_manifest):
            raise StorageError(
                f"{self.display_name} contains {file_name}, which recsys-spark did not write, so it was not modified. "
                "Move that file out, or choose another directory.",
                self.display_name,
            )

    def _get_staging_path(self, kind: str, run_id: str) -> Path:
        if self.is_in_place:
            return self.target / f".{kind}-{run_id}"
        return self.target.parent / f".{self.target.name}.{kind}-{run_id}"


def _require_part_files(directory: Path) -> None:
    """Raise IncompleteWriteError if a table below `directory` has `_SUCCESS` alone. Even an empty one has a part."""
    paths = [PurePosixPath(name) for name, _ in directory.walk()]
    directories_with_parts = {parent for path in paths if path.name.startswith("part-") for parent in path.parents}
    for path in paths:
        if path.name == "_SUCCESS" and path.parent not in directories_with_parts:
            raise IncompleteWriteError(f"the driver finds no part files in {path.parent}")


def resolve_readable_directory(target: Path) -> Path:
    """Return `target`, or the backup of its previous result while it is being replaced. Modify no files."""
    backups = [] if manifest.read_manifest(target) else _find_staging_directories(target.resolved, "old").values()
    return next((backup for backup in backups if manifest.read_manifest(backup)), target)


def _find_staging_directories(target: P, kind: str) -> dict[str, P]:
    """Return the staging directories of `kind` next to and inside `target`, by run id."""
    directories_by_run = {}
    for directory, name in ((target.parent, target.name), (target, None)):
        for path in directory.list_children():
            match = STAGING_NAME.fullmatch(path.name)
            if match and match.group("name", "kind") == (name, kind):
                directories_by_run[match["run"]] = path
    return directories_by_run


def is_unmodified_output(directory: Path) -> bool:
    """Return whether `directory` is a staging directory, or a result with only files written by its run."""
    if STAGING_NAME.fullmatch(directory.name):
        return True
    result_manifest = manifest.read_manifest(directory)
    return result_manifest is not None and _find_unlisted_file(directory, result_manifest) is None


def _find_unlisted_file(directory: Path, result_manifest: dict[str, Any]) -> str | None:
    """Return the name of a file in `directory` that `result_manifest` does not list, or None if there is none."""
    listed_names = {*result_manifest["files"], MANIFEST}
    return next(
        (name for name, _ in directory.walk() if name not in listed_names and not manifest.is_checksum_file(name)), None
    )


@contextmanager
def open_output(
    target: Path, overwrite: bool, inputs: Iterable[str] = ()
) -> Iterator[tuple[OutputWriter, run_log.RunRecord]]:
    """Yield an `OutputWriter` and a run record. On success, publish the result at `target`; on failure, discard it.

    An existing result is replaced only if `overwrite` is true. Raise StorageError if `target` cannot be written or
    replaced, and SettingError if it is a catalog table or contains any of the paths in `inputs`.
    """
    output = OutputWriter(target, overwrite)
    output.start_run(inputs)
    try:
        (output.work_directory / "probe").probe_executor_writes()
        with run_log.record_run() as record:
            yield output, record
            output.publish(record)
    except Exception as error:
        output.check_not_superseded()
        if isinstance(error, IncompleteWriteError):
            raise StorageError(
                f"{output.display_name} was not written: {error}. Choose a directory on a file system that all nodes "
                "share and may write to, such as hdfs://, s3a:// or an NFS mount.",
                output.display_name,
            ) from error
        raise
    finally:
        output.work_directory.delete()
