"""One input file: its partition values, and its content after decompression."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.errors import DataError
from recsys_spark.files import Path
from recsys_spark.remote_files import RemotePath

MAX_IN_MEMORY_BYTES = 2**30  # of a file that is unpacked, downloaded or converted before it is read
ZIP_SIGNATURE = b"PK\x03\x04"
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
PARTITION_DIRECTORY = re.compile(r"([^=]+)=(.+)", re.DOTALL)
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class PartitionLayout:
    """What files must have in common for one Spark scan to read them.

    Spark infers `columns` from consecutive `name=value` directories directly below `base`, and prunes by them.
    `constants` are the partition values above `base`, which it does not infer.
    """

    base: Path | None = None
    columns: tuple[str, ...] = ()
    constants: tuple[tuple[str, str | None], ...] = ()

    @property
    def reader_options(self) -> dict[str, str]:
        return {"basePath": self.base.uri} if self.base else {}


@dataclass(frozen=True)
class InputFile(Cacheable):
    path: Path
    root: Path  # the path that the user gave, or one match of the glob
    directories: tuple[str, ...] = ()  # the names between `root` and the file

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_spark_readable(self) -> bool:
        """False for a zip file, for a hidden name, which Spark skips, and for a colon, which Hadoop rejects."""
        name = self.path.name
        return not name.startswith(("_", ".")) and ":" not in name and not name.lower().endswith(".zip")

    @property
    def partition_values(self) -> dict[str, str | None]:
        return _parse_partitions(self.directories)

    @property
    @cached
    def layout(self) -> PartitionLayout:
        end = len(self.directories)
        while end and not PARTITION_DIRECTORY.fullmatch(self.directories[end - 1]):
            end -= 1
        start = end
        while start and PARTITION_DIRECTORY.fullmatch(self.directories[start - 1]):
            start -= 1
        if start == end:
            return PartitionLayout()
        parents = self.directories[:start]
        return PartitionLayout(
            base=self.root / "/".join(parents) if parents else self.root,
            columns=tuple(_parse_partitions(self.directories[start:end])),
            constants=tuple(_parse_partitions(parents).items()),
        )

    def read_head(self, byte_count: int) -> bytes:
        """Return the first `byte_count` bytes of the content."""
        return self.path.read_head(byte_count) if self.zip_member is None else self.zip_member[:byte_count]

    def read_content(self) -> bytes:
        """Return the whole content. Raise `DataError` if it exceeds `MAX_IN_MEMORY_BYTES`."""
        self._check_size(self.path.get_size())
        content = self.read_head(MAX_IN_MEMORY_BYTES + 1)
        self._check_size(len(content))
        return content

    def open_stream(self) -> pa.NativeFile:
        """Open the content. The stream is seekable unless the file is compressed."""
        if self.zip_member is not None:
            return pa.BufferReader(self.zip_member)
        is_streamable = self.path.local_path or isinstance(self.path, RemotePath)
        return self.path.open_stream() if is_streamable else pa.BufferReader(self.read_content())

    @property
    @cached
    def zip_member(self) -> bytes | None:
        """The only table in this file if it is a zip archive, and not a workbook."""
        if self.path.read_head(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
            return None
        self._check_size(self.path.get_size())
        with zipfile.ZipFile(self.path.local_path or io.BytesIO(self.path.read())) as archive:
            if WORKBOOK_MEMBERS & set(archive.namelist()):
                return None
            members = [member for member in archive.infolist() if member.file_size and _is_table_name(member.filename)]
            if len(members) != 1:
                names = ", ".join(member.filename for member in members[:10]) or "no table"
                raise DataError(f"{self} contains {names}. Unpack it, and give the path of one table.", str(self))
            if members[0].flag_bits & 1:
                raise DataError(f"{self} is encrypted. Unpack it, and give the path of its table.", str(self))
            self._check_size(members[0].file_size)
            return archive.read(members[0])

    def _check_size(self, byte_count: int) -> None:
        if byte_count > MAX_IN_MEMORY_BYTES:
            raise DataError(
                f"{self} must be converted in memory, which is done only up to {MAX_IN_MEMORY_BYTES >> 20} MiB. "
                "Unpack it, and save it as UTF-8 with one separator between fields, or as Parquet, under a name that "
                "has no colon and does not begin with _ or a dot.",
                str(self),
            )


def _is_table_name(member_name: str) -> bool:
    """Return False for the members that accompany a table: hidden files, a README or a license."""
    return not re.search(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)[^/]*$)", member_name, re.IGNORECASE)


def _parse_partitions(directories: Sequence[str]) -> dict[str, str | None]:
    matches = filter(None, map(PARTITION_DIRECTORY.fullmatch, directories))
    return {unquote(match[1]): None if match[2] == NULL_PARTITION else unquote(match[2]) for match in matches}
