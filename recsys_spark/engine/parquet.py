"""Parquet tables that the driver writes and reads, in the directory layout that Spark uses."""

import uuid
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.files import Path


def write_table(directory: Path, parts: Iterable[pa.Table]) -> None:
    """Write each of `parts` as one file in `directory`, and then the marker `_SUCCESS`."""
    write_id = uuid.uuid4()
    for part_index, part in enumerate(parts):
        (directory / format_part_name(part_index, write_id)).write(encode_table(part))
    mark_complete(directory)


def mark_complete(directory: Path) -> None:
    (directory / "_SUCCESS").write(b"")


def format_part_name(part_index: int, write_id: uuid.UUID) -> str:
    """Return a unique file name, as in Spark, so that an open model never reads the files of its replacement."""
    return f"part-{part_index:05}-{write_id}.parquet"


def encode_table(table: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    pq.write_table(table, content)
    return content.getvalue().to_pybytes()


def read_table(directory: Path) -> pa.Table:
    """Return the rows of all part files in `directory`."""
    files = (file for file in directory.list_children() if file.name.startswith("part-"))
    return pa.concat_tables(pq.ParquetFile(pa.BufferReader(file.read())).read() for file in files)
