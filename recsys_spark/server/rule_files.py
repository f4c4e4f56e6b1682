"""A rule file of the server, whose last valid content stays in force."""

import time
from dataclasses import dataclass

from recsys_spark.api.online import OnlineModel
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import InputError
from recsys_spark.files import Path
from recsys_spark.ingest.readers.listing import find_roots

DEBOUNCE_SECONDS = 0.25  # A file that changes within this time is still being written.

FileVersion = list[tuple[str, int, float]]  # the name, size and modification time of each file


@dataclass
class RuleFile:
    purpose: str
    path: Path  # a file, a directory or a glob
    rows: Rows  # the content that is in force
    version: FileVersion  # the last that was read, whether valid or not
    problem: str | None = None  # why `rows` is older than `version`; it quotes no content

    @classmethod
    def from_path(cls, purpose: str, path: Path, model: OnlineModel) -> "RuleFile":
        version = _read_version(path)
        return cls(purpose, path, model.read_rule(purpose, path.text), version)

    def is_modified(self) -> bool:
        return _read_version(self.path) != self.version

    def wait_for_stable_version(self) -> FileVersion | None:
        """Return the current version, or None if the file is still being written."""
        version = _read_version(self.path)
        time.sleep(DEBOUNCE_SECONDS)
        return version if self.has_version(version) else None

    def has_version(self, version: FileVersion) -> bool:
        return _read_version(self.path) == version


def _read_version(path: Path) -> FileVersion:
    """Return the version of the files at `path`, which is empty if they are missing."""
    try:
        files = [
            file
            for root in find_roots(path)
            for file in ([root / name for name, _ in root.walk()] if root.is_directory() else [root])
        ]
        return [(file.text, file.get_size(), file.get_modification_time()) for file in files]
    except (InputError, OSError):
        return []
