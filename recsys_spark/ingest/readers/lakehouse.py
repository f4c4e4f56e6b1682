"""Directories whose valid files are listed in a log: Delta, Iceberg and Hudi tables, and streaming output."""

import json
import re

from recsys_spark.errors import DataError
from recsys_spark.files import Path

MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "stream"}
LOG_DIRECTORIES = {*MARKERS, "metadata"}


class TableLogs:
    """Finds the log that governs a directory of the input `name`. Each directory is inspected once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._committed_names: dict[str, set[str] | None] = {}

    def find_committed_names(self, directory: Path) -> set[str] | None:
        """Return the committed file names if `directory` is within a streaming job's output, and else None.

        Raise InputError if it is within a Delta, Iceberg or Hudi table.
        """
        directory = directory.resolved
        if directory.text not in self._committed_names:
            self._committed_names[directory.text] = self._read_log(directory)
        return self._committed_names[directory.text]

    def _read_log(self, directory: Path) -> set[str] | None:
        kind = _detect_table_format(directory)
        if kind == "stream":
            logs = [log.read() for log in (directory / "_spark_metadata").list_children() if log.name[0].isdigit()]
            return {json.loads(line)["path"].rpartition("/")[2] for log in logs for line in log.splitlines()[1:]}
        if kind:
            raise DataError(
                f"{self._name} belongs to or contains the {kind} table in {directory}. As bare Parquet, it would bring "
                "deleted rows back. Give it as table:db.name, in a session with that table's catalog.",
                self._name,
            )
        parent = directory.parent
        return None if parent.uri == directory.uri else self.find_committed_names(parent)


def _detect_table_format(directory: Path) -> str | None:
    try:
        for marker, kind in MARKERS.items():
            if (directory / marker).exists():
                return kind
        names = (file.name for file in (directory / "metadata").list_children())
        return "Iceberg" if any(re.match(r"[v\d].*\.metadata\.json", name) for name in names) else None
    except OSError:  # An ancestor of the input may not be readable.
        return None
