"""Replacement of a directory by a complete new one, on each type of file system.

Local, on Linux      one atomic exchange
HDFS and similar     two atomic renames; `restore_directory` recovers from a crash between them
Object stores        file by file, since a rename is a copy: the old manifest moves first, and the new one last
Mount points         also file by file, since they cannot be renamed; `lock_directory` excludes other runs
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from recsys_spark.files import IN_PLACE_STAGING_NAME, Path
from recsys_spark.results import MANIFEST
from recsys_spark.storage import manifest

# Arguments of renameat2(2).
AT_FDCWD = -100
RENAME_EXCHANGE = 2


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, if it is local and supports one. It is released if the process dies."""
    with ExitStack() as stack:
        if directory.local_path and sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(directory.local_path, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def replace_directory(staged: Path, target: Path, backup: Path) -> None:
    """Move `staged` to `target`. The previous content of `target` ends up at `staged` or at `backup`.

    `staged` and `backup` are either both siblings of `target` or both inside it.
    """
    if target.exists():
        if not staged.is_within(target) and _exchange_paths(staged, target):
            return
        _move_directory(target, backup, manifest_last=False)
    _move_directory(staged, target, manifest_last=True)


def restore_directory(target: Path, backup: Path | None, staged: Path | None) -> None:
    """Roll back an interrupted `replace_directory`. `backup` and `staged` are None if they do not exist."""
    if manifest.read_manifest(target):
        return
    backup_manifest = manifest.read_manifest(backup) if backup else None
    staged_manifest = manifest.read_manifest(staged) if staged else None
    is_backup_complete = (
        not backup or not backup_manifest or set(backup_manifest["files"]) <= {name for name, _ in backup.walk()}
    )
    if staged_manifest and is_backup_complete:
        for name in staged_manifest["files"]:
            (target / name).delete()
    is_in_place = any(directory and directory.is_within(target) for directory in (backup, staged))
    if is_in_place:
        _delete_empty_subdirectories(target)
    if backup_manifest and backup:
        _move_directory(backup, target, manifest_last=True)
    elif staged_manifest and not is_in_place and target.is_directory() and _is_empty(target):
        target.delete()


def _is_empty(directory: Path) -> bool:
    return all(manifest.is_checksum_file(name) for name, _ in directory.walk())


def _delete_empty_subdirectories(directory: Path) -> None:
    for name, size in directory.scan().items():
        if size is None and not IN_PLACE_STAGING_NAME.fullmatch(name) and _is_empty(directory / name):
            (directory / name).delete()


def _exchange_paths(source: Path, target: Path) -> bool:
    """Swap `source` and `target` atomically. Return False if that is unsupported or fails."""
    if sys.platform != "linux" or not source.renames_atomically:
        return False
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if not (renameat2 and source.local_path and target.local_path):
        return False
    status = renameat2(
        AT_FDCWD, os.fsencode(source.local_path), AT_FDCWD, os.fsencode(target.local_path), RENAME_EXCHANGE
    )
    return bool(status == 0)


def _move_directory(source: Path, target: Path, manifest_last: bool) -> None:
    """Move `source` to `target`. If it moves file by file, the manifest is last if `manifest_last`, else first."""
    if source.renames_atomically and not (source.is_within(target) or target.is_within(source)):
        source.rename_to(target)
        return
    for name in sorted((name for name, _ in source.walk()), key=lambda name: (name == MANIFEST) == manifest_last):
        (target / name).parent.make_directory()
        (target / name).delete()
        (source / name).rename_to(target / name)
    if target.is_within(source):
        _delete_empty_subdirectories(source)
    else:
        source.delete()
