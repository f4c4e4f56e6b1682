"""The path interface and its local implementation. `remote_files.py` and `engine/spark/hadoop.py` have the others."""

from __future__ import annotations

import os
import pathlib
import re
import shutil
import stat
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pyarrow as pa
from typing_extensions import Self

URI = re.compile(r"[A-Za-z][\w+.-]*:/")  # any other colon is part of a name
TABLE_PREFIX = "table:"  # of a catalog table, where a path is expected
GLOB_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
# The staging directories inside a target that cannot be renamed.
IN_PLACE_STAGING_NAME = re.compile(r"\.(work|old|gone)-[0-9a-f]{32}")
ATOMIC_RENAME_SCHEMES = {"file", "hdfs", "viewfs", "webhdfs", "swebhdfs", "ofs"}
ATOMIC_PUT_SCHEMES = {"s3", "s3a", "s3n", "gs"}  # an object appears when its upload completes
MOUNT_TABLE = pathlib.Path("/proc/self/mountinfo")


class IncompleteWriteError(OSError):
    """The driver does not find the files that executors should have written."""


def is_mount_point(path: pathlib.Path) -> bool:
    """Return whether `path` is a mount point. Unlike `os.path.ismount`, detect bind mounts within a file system."""
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(path.resolve()))
    with suppress(OSError):
        if any(line.split(b" ")[4] == escaped for line in MOUNT_TABLE.read_bytes().splitlines()):
            return True
    return os.path.ismount(path)


class Path(ABC):
    """A file or directory on some file system. `text` is the path as it was passed."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> Self:
        return self.with_text(f"{self.text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return (self.text if URI.match(self.text) else self.uri).rstrip("/").rpartition("/")[2]

    @property
    def resolved(self) -> Self:
        """The absolute path, with local symbolic links resolved."""
        return self.with_text(f"file:{self.local_path.resolve()}" if self.local_path else self.uri)

    @property
    def absolute(self) -> Self:
        return self.with_text(self.uri)

    @property
    def scheme(self) -> str:
        return self.uri.partition(":")[0]

    @property
    def renames_atomically(self) -> bool:
        """False on an object store, where a rename copies each file."""
        return self.scheme in ATOMIC_RENAME_SCHEMES

    def is_within(self, directory: Path) -> bool:
        """Return whether this path is `directory` or is below it, after resolving symbolic links."""
        return f"{self.resolved}/".startswith(f"{directory.resolved}/")

    def expand_glob(self) -> list[Self]:
        """Return the paths that match this pattern, in Hadoop's syntax: `*`, `?`, `[a-c]`, `[^a]` and `{a,b}`."""
        if self.exists():
            return [self.absolute]
        if group := GLOB_ALTERNATIVES.search(self.text):
            texts = (self.text[: group.start()] + choice + self.text[group.end() :] for choice in group[1].split(","))
            return list(dict.fromkeys(path for text in texts for path in self.with_text(text).expand_glob()))
        if self.parent.uri == self.uri:
            return []
        pattern = re.sub(r"\\(.)", r"[\1]", self.name.replace("[^", "[!"))
        children = (child for directory in self.parent.expand_glob() for child in directory.list_children())
        return [child for child in children if fnmatchcase(child.name, pattern)]

    def write_atomically(self, content: bytes) -> None:
        """Write `content` so that readers see the old or the new content, never an empty or partial file."""
        if self.scheme in ATOMIC_PUT_SCHEMES:
            self.write(content)
            return
        temporary_file = self._make_temporary_sibling()
        try:
            temporary_file.write(content)
            temporary_file._replace_file(self)
        finally:
            temporary_file.delete()

    def _make_temporary_sibling(self) -> Self:
        return self.parent / f".{self.name}.{uuid.uuid4().hex}"

    def _replace_file(self, target: Self) -> None:
        """Rename this file to `target`, which may exist. Unless it is local, `target` is absent between two renames."""
        if self.local_path and target.local_path:
            self.local_path.replace(target.local_path)
        elif not target.exists():
            self.rename_to(target)
        else:
            backup = target._make_temporary_sibling()
            target.rename_to(backup)
            try:
                self.rename_to(target)
            except BaseException:
                backup.rename_to(target)
                raise
            backup.delete()

    def probe_executor_writes(self) -> None:  # noqa: B027 - only a path of a cluster session has executors
        """Raise IncompleteWriteError unless the driver finds what executors write to this unused path."""

    def open_file(self) -> pa.NativeFile:
        """Open this local file for random access. `RemotePath` also implements this and the next two methods."""
        return pa.OSFile(str(self.local_path))

    def open_stream(self) -> pa.NativeFile:
        """Open the content, decompressed if the file extension names a codec. Otherwise the stream is seekable."""
        return pa.input_stream(self.local_path)

    def create_file(self) -> pa.NativeFile:
        """Open this file for writing, in an existing directory."""
        return pa.OSFile(str(self.local_path), "wb")

    def compute_checksum(self) -> int:
        """Return the CRC-32 of the file content."""
        if not self.local_path:
            return zlib.crc32(self.read())
        checksum = 0
        with self.local_path.open("rb") as file:
            while chunk := file.read(2**22):
                checksum = zlib.crc32(chunk, checksum)
        return checksum

    @abstractmethod
    def with_text(self, text: str) -> Self:
        """Return a path of the same class for `text`."""

    @property
    @abstractmethod
    def uri(self) -> str: ...

    @property
    @abstractmethod
    def local_path(self) -> pathlib.Path | None:
        """The equivalent `pathlib.Path`, or None if the path is not on the local file system."""

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_directory(self) -> bool: ...

    @abstractmethod
    def scan(self) -> dict[str, int | None]:
        """Return the names in this directory, sorted, each with its size in bytes, or None for a subdirectory."""

    @abstractmethod
    def list_children(self) -> list[Self]:
        """Return the sorted paths in this directory, or an empty list if this path is not a directory."""

    def walk(self) -> Iterator[tuple[str, int]]:
        """Yield the relative name and the size of each file below this directory, except in `IN_PLACE_STAGING_NAME`."""
        for name, size in self.scan().items():
            if size is not None:
                yield name, size
            elif not IN_PLACE_STAGING_NAME.fullmatch(name):
                yield from ((f"{name}/{inner_name}", inner_size) for inner_name, inner_size in (self / name).walk())

    @abstractmethod
    def read(self) -> bytes:
        """Return the file content. Raise OSError on failure."""

    @abstractmethod
    def write(self, content: bytes) -> None:
        """Write `content` to this file, creating missing parent directories. Raise OSError on failure."""

    @abstractmethod
    def read_head(self, byte_count: int) -> bytes:
        """Return the first `byte_count` bytes, decompressed if the file extension names a codec."""

    @abstractmethod
    def get_size(self) -> int:
        """Return the file size in bytes."""

    @abstractmethod
    def get_modification_time(self) -> float:
        """Return the modification time in seconds since the Unix epoch."""

    @abstractmethod
    def rename_to(self, target: Path) -> None:
        """Rename this path to `target`, which must not exist. Raise OSError on failure."""

    @abstractmethod
    def make_directory(self) -> None:
        """Create this directory and any missing parents."""

    @abstractmethod
    def delete(self) -> None:
        """Delete this path recursively, if it exists."""


@dataclass(frozen=True)
class LocalPath(Path):
    """A path on the local file system, accessed without Spark."""

    text: str

    def with_text(self, text: str) -> Self:
        return replace(self, text=text)

    @property
    def uri(self) -> str:
        return f"file:{self.local_path}"

    @property
    def local_path(self) -> pathlib.Path:
        return pathlib.Path(os.path.abspath(re.sub(r"^file:(//)?(?=/)", "", self.text)))

    @property
    def parent(self) -> Self:
        return self.with_text(str(self.local_path.parent))

    def exists(self) -> bool:
        return self.local_path.exists()

    def is_directory(self) -> bool:
        return self.local_path.is_dir()

    def list_names(self) -> list[str]:
        """Return the sorted names in this directory, without the `lost+found` at the root of a volume."""
        names = sorted(os.listdir(self.local_path)) if self.is_directory() else []
        return [name for name in names if name != "lost+found" or not is_mount_point(self.local_path)]

    def scan(self) -> dict[str, int | None]:
        directory = self.local_path
        entries: dict[str, int | None] = {}
        for name in self.list_names():
            path = directory / name
            with suppress(FileNotFoundError):  # deleted since the listing
                status = path.stat() if path.exists() else path.lstat()  # a broken link fails when it is read
                entries[name] = None if stat.S_ISDIR(status.st_mode) else status.st_size
        return entries

    def list_children(self) -> list[Self]:
        return [self / name for name in self.list_names()]

    def read(self) -> bytes:
        return self.local_path.read_bytes()

    def write(self, content: bytes) -> None:
        self.local_path.parent.mkdir(parents=True, exist_ok=True)
        self.local_path.write_bytes(content)

    def read_head(self, byte_count: int) -> bytes:
        with self.open_stream() as stream:
            return stream.read(byte_count)

    def get_size(self) -> int:
        return self.local_path.stat().st_size

    def get_modification_time(self) -> float:
        return self.local_path.stat().st_mtime

    def rename_to(self, target: Path) -> None:
        self.local_path.rename(LocalPath(target.uri).local_path)

    def make_directory(self) -> None:
        self.local_path.mkdir(parents=True, exist_ok=True)

    def delete(self) -> None:
        if self.is_directory() and not self.local_path.is_symlink():
            shutil.rmtree(self.local_path, ignore_errors=True)  # A concurrent run may delete it too.
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.local_path.unlink()
