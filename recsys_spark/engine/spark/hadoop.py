"""Paths on any file system that Spark reads, through Hadoop's FileSystem API."""

from __future__ import annotations

import pathlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine.spark import parquet_writer
from recsys_spark.files import URI, LocalPath, Path


@dataclass(frozen=True)
class HadoopPath(Path, Cacheable):
    """The path or URI `text`, accessed with the Hadoop configuration of the session `spark`."""

    spark: SparkSession
    text: str

    def with_text(self, text: str) -> HadoopPath:
        return HadoopPath(self.spark, text)

    @property
    @cached
    def _java_path(self) -> Any:
        arguments = (self.text,) if URI.match(self.text) else (None, None, self.text)
        return _get_java_class(self.spark._jvm, "hadoop.fs.Path")(*arguments)

    def _get_configuration(self) -> Any:
        """Return the Hadoop configuration of Spark's readers and writers, which includes the session's settings."""
        return self.spark._jsparkSession.sessionState().newHadoopConf()

    @property
    @cached
    def _file_system(self) -> Any:
        file_system = self._java_path.getFileSystem(self._get_configuration())
        # RawLocalFileSystem neither hides nor requires .crc files, so a manually copied directory still loads.
        return file_system.getRawFileSystem() if file_system.getUri().getScheme() == "file" else file_system

    @property
    @cached
    def absolute(self) -> HadoopPath:
        return HadoopPath(self.spark, self._file_system.makeQualified(self._java_path).toString())

    @property
    def local_path(self) -> pathlib.Path | None:
        uri = self.text if re.match("file:/[^/]", self.text) else self.uri
        scheme, _, path = uri.partition(":")
        return pathlib.Path(path) if scheme == "file" else None

    @property
    def parent(self) -> HadoopPath:
        return HadoopPath(self.spark, (self.absolute._java_path.getParent() or self.absolute._java_path).toString())

    @property
    def uri(self) -> str:
        """The fully qualified URI, for Spark's readers and writers."""
        return self.absolute.text

    def exists(self) -> bool:
        with _translate_java_errors():
            return bool(self._file_system.exists(self._java_path))

    def is_directory(self) -> bool:
        return bool(self._file_system.isDirectory(self._java_path))

    def get_size(self) -> int:
        return int(self._file_system.getFileStatus(self._java_path).getLen())

    def get_modification_time(self) -> float:
        return self._file_system.getFileStatus(self._java_path).getModificationTime() / 1000

    def list_children(self) -> list[HadoopPath]:
        if not self.is_directory():
            return []
        if self.local_path:
            return [self.absolute / name for name in LocalPath(str(self.local_path)).list_names()]
        return self._to_sorted_paths(self._list_statuses())

    def _list_statuses(self) -> Any:
        """Return no entries for a missing directory. Some object stores still list one after its last file is gone."""
        with suppress(FileNotFoundError), _translate_java_errors():
            return self._file_system.listStatus(self._java_path)
        return []

    def scan(self) -> dict[str, int | None]:
        if self.local_path and self.local_path.is_dir():
            return LocalPath(str(self.local_path)).scan()
        statuses = self._list_statuses()
        sizes = {status.getPath().getName(): None if status.isDirectory() else status.getLen() for status in statuses}
        return dict(sorted(sizes.items()))

    def read_head(self, byte_count: int) -> bytes:
        jvm = self.spark._jvm
        codec_factory = _get_java_class(jvm, "hadoop.io.compress.CompressionCodecFactory")(self._get_configuration())
        codec = codec_factory.getCodec(self._java_path)
        raw_stream = self._file_system.open(self._java_path)
        try:
            stream = codec.createInputStream(raw_stream) if codec else raw_stream
            bounded_stream = _get_java_class(jvm, "commons.io.input.BoundedInputStream")(stream, byte_count)
            return bytes(_get_java_class(jvm, "commons.io.IOUtils").toByteArray(bounded_stream))
        finally:
            raw_stream.close()

    # Remote files are read and written through a local temporary file, because Py4J transfers bytes slowly.
    def read(self) -> bytes:
        if self.local_path:
            return self.local_path.read_bytes()
        with tempfile.TemporaryDirectory() as directory:
            local_copy = self.with_text(f"file:{directory}/copy")
            self._copy_to(local_copy)
            return local_copy.read()

    def write(self, content: bytes) -> None:
        if self.local_path:
            LocalPath(str(self.local_path)).write(content)
            return
        with tempfile.TemporaryDirectory() as directory:
            local_copy = self.with_text(f"file:{directory}/copy")
            local_copy.write(content)
            local_copy._copy_to(self)

    def write_parquet(self, frame: DataFrame, options: dict[str, str] | None = None) -> None:
        """Write `frame` to this directory. Raise IncompleteWriteError if the driver does not find all of its rows."""
        parquet_writer.write_verified(frame, self, options or {})

    def probe_executor_writes(self) -> None:
        parquet_writer.probe_shared_directory(self)

    def count_parquet_rows(self) -> int:
        """Count the rows of the Parquet files in this directory, from their footers."""
        if self.local_path:
            return sum(pq.read_metadata(file).num_rows for file in self.local_path.glob("part-*"))
        return create_reader(self.spark).schema("unused int").parquet(self.uri).count()

    def _replace_file(self, target: HadoopPath) -> None:
        if self.renames_atomically and not self.local_path:
            self.absolute._rename_with_overwrite(target.absolute)  # FileContext rejects hdfs:/// without a host.
        else:
            super()._replace_file(target)

    def _rename_with_overwrite(self, target: HadoopPath) -> None:
        hadoop = self.spark._jvm.org.apache.hadoop.fs  # type: ignore[union-attr]
        options = self.spark.sparkContext._gateway.new_array(hadoop.Options.Rename, 1)  # type: ignore[union-attr]
        options[0] = hadoop.Options.Rename.OVERWRITE
        hadoop.FileContext.getFileContext(self._java_path.toUri(), self._get_configuration()).rename(
            self._java_path, target._java_path, options
        )

    def rename_to(self, target: Path) -> None:
        if self.local_path and target.local_path:  # Hadoop would move the path into an existing `target` directory.
            self.local_path.rename(target.local_path)
        elif target.exists() or not self._file_system.rename(self._java_path, self.with_text(target.uri)._java_path):
            raise OSError(f"Could not move {self} to {target}")

    def make_directory(self) -> None:
        self._file_system.mkdirs(self._java_path)

    def delete(self) -> None:
        self._file_system.delete(self._java_path, True)

    def _copy_to(self, target: HadoopPath) -> None:
        file_util = _get_java_class(self.spark._jvm, "hadoop.fs.FileUtil")
        with _translate_java_errors():
            file_util.copy(
                self._file_system,
                self._java_path,
                target._file_system,
                target._java_path,
                False,
                self._get_configuration(),
            )

    def _to_sorted_paths(self, statuses: Any) -> list[HadoopPath]:
        return [HadoopPath(self.spark, text) for text in sorted(status.getPath().toString() for status in statuses)]


def create_reader(spark: SparkSession, settings: dict[str, str] | None = None) -> DataFrameReader:
    """Return a reader that does not expand globs. The SQL `settings` apply to a clone of `spark`, not to `spark`."""
    reader = spark.read
    session = spark._jsparkSession.cloneSession()
    for key, value in (settings or {}).items():
        session.conf().set(key, value)
    reader._jreader = session.read()
    return reader.option("__globPaths__", "false")


@contextmanager
def _translate_java_errors() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        is_missing = error.java_exception.getClass().getName() == "java.io.FileNotFoundException"
        raise (FileNotFoundError if is_missing else OSError)(error.java_exception.getMessage()) from error


@cache
def _get_java_class(jvm: Any, name: str) -> Any:
    return getattr(jvm, f"org.apache.{name}")
