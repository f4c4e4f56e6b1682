"""The files of one input, with their common format."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.errors import DataError, format_setting
from recsys_spark.files import Path
from recsys_spark.ingest.readers.csv_file import WORKBOOK_SIGNATURES, CsvFile, EscapeFinder
from recsys_spark.ingest.readers.csv_format import MAX_FIELD_LENGTH
from recsys_spark.ingest.readers.decoding import decode_text
from recsys_spark.ingest.readers.input_file import InputFile, PartitionLayout
from recsys_spark.ingest.readers.listing import Listing, list_input_files
from recsys_spark.ingest.schema.names import normalize_name
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.settings import FileSettings

PARQUET = "Parquet"
JSON = "JSON"
CSV = "CSV or a workbook"
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
DETECTION_BYTES = 2**16
COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".zst", ".zip")
COMPRESSION_RATIO = 6  # of text, for estimates
# For each pattern in an error of Arrow or Spark, the cause and the remedy.
READ_ERRORS = {
    r"(?:Input|Data)Error: (.*)": "{0}",
    r"exceeds the maximum number of char|straddling object|chunker|out of sync": (
        f"has a field of over {MAX_FIELD_LENGTH:,} characters. Check its quotes."
    ),
    r"is not a Parquet file|FILE_FOOTER|Parquet (magic|file size)": (
        "has a file that is cut short, or is not Parquet. Copy it again."
    ),
    r"end of input stream|ZipException|not a (g?zip) file|Truncated compressed|inflate failed": (
        "is cut short or damaged. Copy it again."
    ),
    r"DATA_TYPE_MISMATCH|column cannot be converted|CANNOT_MERGE|Failed (merging|to merge)|Unable to merge": (
        "has files whose columns differ in type. Write them alike."
    ),
    r"ChecksumException|CRC checksum|Bad CRC": "is damaged. Copy it again.",
    r"CAST_INVALID_INPUT\] (.*?) because": "does not suit `where`: {0}. Compare text with text, or use try_cast.",
    r"Permission denied": "may not be read. Check its permissions.",
}


def explain_read_error(name: str, error: Exception) -> DataError | None:
    """Return the error to show if the input `name` caused `error` in a known way."""
    for pattern, explanation in READ_ERRORS.items():
        if match := re.search(pattern, str(error)):
            return DataError(f"{name} {explanation.format(*match.groups()).removeprefix(f'{name} ')}", name)
    return None


@contextmanager
def translate_file_errors(name: str) -> Iterator[None]:
    """Raise `DataError` if reading the files of the input `name` in this process fails."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{name} has text in another encoding than its start ({error}). Save it as UTF-8, or use "
            f"{format_setting('encoding', 'NAME')}.",
            name,
        ) from error
    except MemoryError:
        raise
    except (OSError, EOFError, NotImplementedError, pa.ArrowException, zipfile.BadZipFile) as error:
        unknown_error = DataError(
            f"{name} cannot be read: {str(error)[:300]}. Check the file, or export it again.", name
        )
        raise explain_read_error(name, error) or unknown_error from error


@dataclass(frozen=True)
class FileFormat:
    name: str  # PARQUET, JSON or CSV
    encoding: str = "utf-8"
    is_array: bool = False  # one JSON array, as opposed to JSON Lines


@dataclass(frozen=True)
class FileSet:
    name: str  # for messages
    spec: InputSpec
    settings: FileSettings
    listing: Listing
    format: FileFormat

    @classmethod
    def from_path(cls, path: Path, spec: InputSpec, settings: FileSettings) -> FileSet:
        """List the files under `path`. Raise `DataError` if there is none, or if their formats differ."""
        name = str(path)
        with translate_file_errors(name):
            listing = list_input_files(path)
            if not listing.files:
                raise DataError(f"{name} is empty. Give a Parquet, CSV or JSON Lines file with at least one row.", name)
            return cls(name, spec, settings, listing, _detect_common_format(name, listing.files, settings.encoding))

    @property
    def files(self) -> list[InputFile]:
        return self.listing.files

    @property
    def partition_columns(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.files for name in file.partition_values))

    def inspect_csv_files(self, find_escapes: EscapeFinder) -> list[CsvFile]:
        """Detect the format of each file. Its columns take the names of the first file's, in any case and order."""
        csv_files: list[CsvFile] = []
        with translate_file_errors(self.name):
            for file in self.files:
                csv_file = CsvFile.inspect(file, self.spec, self.settings, find_escapes)
                if csv_files:
                    csv_file = _align_names(csv_file, csv_files[0].format.names)
                csv_files.append(csv_file)
        return csv_files

    def estimate_size(self) -> tuple[int, int]:
        """Return the approximate row count, and the bytes that reading needs at once."""
        with translate_file_errors(self.name):
            if self.format.name == PARQUET:
                return sum(pq.read_metadata(file.open_stream()).num_rows for file in self.files), 0
            head = self.files[0].read_head(DETECTION_BYTES)
            ratios = (COMPRESSION_RATIO if file.path.name.endswith(COMPRESSED_EXTENSIONS) else 1 for file in self.files)
            byte_count = sum(file.path.get_size() * ratio for file, ratio in zip(self.files, ratios, strict=True))
        row_count = byte_count * max(head.count(b"\n"), head.count(b"\r"), 1) // max(len(head), 1)
        return row_count, 2 * byte_count if self.format.name == JSON else 0


def _align_names(csv_file: CsvFile, first_names: tuple[str, ...]) -> CsvFile:
    names = csv_file.format.names
    if not csv_file.format.has_header and len(names) == len(first_names):  # the rest of a file that was split
        names = first_names
    else:
        spellings = {normalize_name(name): name for name in first_names}
        names = tuple(name if name in first_names else spellings.get(normalize_name(name), name) for name in names)
    return replace(csv_file, format=replace(csv_file.format, names=names))


def _detect_format(file: InputFile, encoding: str | None) -> FileFormat:
    head = file.read_head(DETECTION_BYTES)
    if head.startswith(b"PAR1"):
        return FileFormat(PARQUET)
    if head.startswith(WORKBOOK_SIGNATURES):
        return FileFormat(CSV)
    text, encoding = decode_text(head, str(file), encoding)
    match = JSON_START.match(text)
    return FileFormat(JSON, encoding, is_array=bool(match[1])) if match else FileFormat(CSV)


def _detect_common_format(name: str, files: list[InputFile], encoding: str | None) -> FileFormat:
    """Return the format of the first file. One file of each other layout and extension must have it too."""
    samples: dict[tuple[PartitionLayout, str], InputFile] = {}
    for file in files:
        samples.setdefault((file.layout, os.path.splitext(file.path.name)[1]), file)
    first_file, *other_files = samples.values()
    file_format = _detect_format(first_file, encoding)
    for file in other_files:
        if _detect_format(file, encoding).name != file_format.name:
            raise DataError(
                f"{name} mixes file formats: {first_file} is {file_format.name}, and {file} is not. "
                "Move one of them, begin its name with _ to hide it, or give a glob that matches one format.",
                name,
            )
    return file_format
