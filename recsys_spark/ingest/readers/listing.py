"""The input files under a path."""

from __future__ import annotations

from dataclasses import dataclass, field

from recsys_spark.errors import DataError
from recsys_spark.files import Path
from recsys_spark.ingest.readers.input_file import PARTITION_DIRECTORY, InputFile
from recsys_spark.ingest.readers.lakehouse import LOG_DIRECTORIES, TableLogs
from recsys_spark.results import is_output_directory


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    has_exclusions: bool = False  # whether it omits a file that Spark would read from the directory

    @property
    def matches_spark_discovery(self) -> bool:
        """Whether Spark, given the roots, finds exactly `files`: they are all flat, or all partitioned alike."""
        return (
            not self.has_exclusions
            and len({file.layout for file in self.files}) == 1
            and all(len(file.directories) == len(file.layout.columns) for file in self.files)
        )


def find_roots(path: Path) -> list[Path]:
    """Return `path`, or else the visible matches of it as a glob. Raise `DataError` if there is none."""
    if path.exists():
        return [path]
    hidden_prefixes = tuple(prefix for prefix in "._" if not path.name.startswith(prefix))
    visible_matches = (match for match in path.expand_glob() if not match.name.startswith(hidden_prefixes))
    if roots := [match for match in visible_matches if not is_output_directory(match)]:
        return roots
    raise DataError(f"{path} does not exist. Check the path; a catalog table is written table:db.name.", str(path))


def list_input_files(input_path: Path) -> Listing:
    """List the non-empty files under the file, directory or glob `input_path`, recursively.

    Hidden files, spreadsheet lock files, earlier results and a streaming job's uncommitted files are omitted.
    """
    listing = Listing()
    logs = TableLogs(str(input_path))

    def add_file(file: InputFile, size: int, committed_names: set[str] | None) -> None:
        if size and (committed_names is None or file.path.name in committed_names):
            listing.files.append(file)
        else:
            listing.has_exclusions = True

    def add_directory(root: Path, directories: tuple[str, ...], committed_names: set[str] | None) -> None:
        directory = root / "/".join(directories) if directories else root
        entries = directory.scan()
        if not directories or LOG_DIRECTORIES & entries.keys():
            committed_names = logs.find_committed_names(directory)
            listing.has_exclusions |= committed_names is not None  # Spark would follow the paths in the log
        for entry_name, size in entries.items():
            path = directory / entry_name
            if _is_hidden(entry_name, is_directory=size is None):
                continue
            # Partition directories are not searched for a manifest, since there can be many.
            if entry_name.startswith("~$") or (size is None and "=" not in entry_name and is_output_directory(path)):
                listing.has_exclusions = True
            elif size is None:
                add_directory(root, (*directories, entry_name), committed_names)
            else:
                add_file(InputFile(path, root, directories), size, committed_names)

    for root in find_roots(input_path):
        if root.is_directory():
            add_directory(root.absolute, (), None)
        else:
            add_file(InputFile(root, root), root.get_size(), logs.find_committed_names(root.resolved.parent))
    return listing


def _is_hidden(name: str, is_directory: bool) -> bool:
    """Apply Spark's rule, under which `_source=app` is a partition and `hdfs dfs -put` hides its temporary file."""
    if is_directory and name.startswith("_"):
        return not PARTITION_DIRECTORY.fullmatch(name)
    return name.startswith(("_", ".")) or name.endswith("._COPYING_")
