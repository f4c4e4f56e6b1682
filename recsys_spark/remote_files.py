"""Paths on object stores and HDFS through `pyarrow.fs`, for processes without a JVM."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import pyarrow as pa
from pyarrow import fs
from typing_extensions import Self

from recsys_spark.errors import StorageError
from recsys_spark.files import TABLE_PREFIX, URI, LocalPath, Path

URI_PARTS = re.compile(r"(?P<scheme>[^:]+):(//(?P<authority>[^/]*))?(?P<path>.*)", re.DOTALL)
ARROW_CODEC_EXTENSIONS = (".gz", ".bz2", ".zst", ".lz4")


def open_arrow_path(path: str | os.PathLike[str]) -> Path:
    """Return the local path or URI `path`, for access without Hadoop."""
    text = re.sub(r"^dbfs:(?=/Volumes/)", "", os.fspath(path))
    return RemotePath(text) if is_remote(text) else LocalPath(text)


def is_remote(path: str) -> bool:
    return bool(URI.match(path)) and not path.startswith(("file:", TABLE_PREFIX))


@cache
def _connect_file_system(scheme: str, authority: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of a bucket or host, and the prefix of its paths. The environment has the credentials."""
    try:
        if scheme in ("s3", "s3a", "s3n"):
            endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
            return (
                (fs.S3FileSystem(endpoint_override=endpoint), authority)
                if endpoint
                else fs.FileSystem.from_uri(f"s3://{authority}")
            )
        file_system, prefix = fs.FileSystem.from_uri(f"{scheme}://{authority}/")
        return file_system, prefix.rstrip("/")
    except (OSError, pa.ArrowException) as error:
        root = f"{scheme}://{authority}"
        raise StorageError(
            f"pyarrow cannot open {root}: {error}. Use a local path or an s3://, gs://, abfss:// or hdfs:// URI, with "
            "its credentials in the environment.",
            root,
        ) from error


@dataclass(frozen=True)
class RemotePath(Path):
    """The URI `text`. Its path is literal, as in Hadoop: a percent sign is not an escape."""

    text: str

    def with_text(self, text: str) -> Self:
        return replace(self, text=text)

    @property
    def _parts(self) -> tuple[str, str, str]:
        match = URI_PARTS.fullmatch(self.text)
        assert match is not None
        return match["scheme"], match["authority"] or "", re.sub("/+", "/", match["path"]).rstrip("/")

    @property
    def _file_system(self) -> fs.FileSystem:
        return _connect_file_system(*self._parts[:2])[0]

    @property
    def _key(self) -> str:
        """This path in the syntax of `_file_system`."""
        scheme, authority, path = self._parts
        return _connect_file_system(scheme, authority)[1] + path or "/"

    @property
    def uri(self) -> str:
        return "{}://{}{}".format(*self._parts)

    @property
    def local_path(self) -> None:
        return None

    @property
    def parent(self) -> Self:
        return self.with_text(self.uri.rpartition("/")[0] if self._parts[2] else self.uri)

    def _get_info(self) -> fs.FileInfo:
        return self._file_system.get_file_info(self._key)

    def exists(self) -> bool:
        return bool(self._get_info().type != fs.FileType.NotFound)

    def is_directory(self) -> bool:
        return bool(self._get_info().type == fs.FileType.Directory)

    def scan(self) -> dict[str, int | None]:
        infos = self._file_system.get_file_info(fs.FileSelector(self._key, allow_not_found=True))
        return dict(sorted((info.base_name, info.size if info.is_file else None) for info in infos))

    def list_children(self) -> list[Self]:
        return [self / name for name in self.scan()] if self.is_directory() else []

    def open_file(self) -> pa.NativeFile:
        return self._file_system.open_input_file(self._key)

    def open_stream(self) -> pa.NativeFile:
        is_compressed = self.name.endswith(ARROW_CODEC_EXTENSIONS)
        return self._file_system.open_input_stream(self._key) if is_compressed else self.open_file()

    def create_file(self) -> pa.NativeFile:
        return self._file_system.open_output_stream(self._key, compression=None)

    def read(self) -> bytes:
        with self.open_file() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        with self.create_file() as file:
            file.write(content)

    def read_head(self, byte_count: int) -> bytes:
        with self.open_stream() as stream:
            return stream.read(byte_count)

    def get_size(self) -> int:
        return int(self._get_info().size)

    def get_modification_time(self) -> float:
        return (self._get_info().mtime_ns or 0) / 1e9

    def rename_to(self, target: Path) -> None:
        """Rename this path. An object store copies a file on its own servers."""
        self._file_system.move(self._key, self.with_text(target.uri)._key)

    def make_directory(self) -> None:
        if self.renames_atomically:  # An object store needs no directories.
            self._file_system.create_dir(self._key)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            if self.is_directory():
                self._file_system.delete_dir(self._key)
            elif self.exists():
                self._file_system.delete_file(self._key)
