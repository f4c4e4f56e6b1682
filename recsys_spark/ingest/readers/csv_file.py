"""One CSV file or workbook: its format, and its rows as Arrow batches of text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys_spark.errors import DataError
from recsys_spark.ingest.readers import workbooks
from recsys_spark.ingest.readers.csv_format import (
    MAX_FIELD_LENGTH,
    UNIT_SEPARATOR,
    CsvFormat,
    Dialect,
    Row,
    detect_csv_format,
)
from recsys_spark.ingest.readers.decoding import decode_text, is_utf8
from recsys_spark.ingest.readers.input_file import ZIP_SIGNATURE, InputFile
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import OVERFLOW, SAMPLE_ROWS
from recsys_spark.settings import FileSettings

WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")
HEAD_BYTES = 2**20
FORMAT_SAMPLE_LENGTH = 2**16  # characters
BLOCK_BYTES = 2**24
MAX_ESCAPED_LINES = 20
ESCAPED_QUOTE = '\\"'
STANDARD_DIALECT = Dialect(",", '"')

# Returns some of the lines of a file that contain `ESCAPED_QUOTE`.
EscapeFinder = Callable[[InputFile], list[str]]


@dataclass(frozen=True)
class CsvFile:
    file: InputFile
    format: CsvFormat
    encoding: str
    head: str  # the start of its text
    is_workbook: bool = False  # If so, `head` is the whole sheet as CSV.

    @classmethod
    def inspect(cls, file: InputFile, spec: InputSpec, settings: FileSettings, find_escapes: EscapeFinder) -> CsvFile:
        """Detect the encoding and the format of `file`."""
        name = str(file)
        content = file.read_head(HEAD_BYTES)
        if content.startswith(WORKBOOK_SIGNATURES):
            text = _format_rows(workbooks.read_sheet(file, settings.sheet))
            csv_format = detect_csv_format(_take_first_lines(text), name, spec, settings._replace(separator=","))
            return cls(file, csv_format, "utf-8", text, is_workbook=True)
        head, encoding = decode_text(content, name, settings.encoding)
        is_truncated = len(content) == HEAD_BYTES
        if is_truncated and len(head.splitlines()) < 3:
            raise DataError(
                f"{name} has a line of over {MAX_FIELD_LENGTH:,} characters, which is the limit. Check that it is a "
                "table.",
                name,
            )
        escaped_lines = select_escaped_lines(head)
        if is_truncated and not escaped_lines and _has_words(head):
            escaped_lines = find_escapes(file)
        csv_format = detect_csv_format(_take_first_lines(head), name, spec, settings, escaped_lines)
        return cls(
            file, csv_format, encoding, head[: max(head.rfind("\n"), head.rfind("\r"))] if is_truncated else head
        )

    @property
    def is_aligned(self) -> bool:
        """Whether runs of spaces separate the fields."""
        return self.format.dialect.separator == " " and ("  " in self.head or "\n " in self.head)

    def read_sample(self) -> pa.Table:
        """Return the first rows. It parses `head`, and does not open the file."""
        sample_text = "\n".join(self.head.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
        return self._drop_skipped_rows(self._to_table(list(self.format.dialect.parse_rows(sample_text))))

    def read_batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the rows without titles, headers and empty rows. Batches may lack all but `columns`."""
        names = self.format.names
        stream, dialect, encoding = self._open_for_arrow()
        ragged_lines: list[str] = []

        def keep_ragged_line(row: Any) -> str:
            ragged_lines.append(row.text)
            return "skip"

        read_options = pa.csv.ReadOptions(
            column_names=names, block_size=BLOCK_BYTES, encoding=encoding, use_threads=False
        )
        parse_options = pa.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char='"' if dialect.escape else False,
            escape_char="\\" if dialect.escape == "\\" else False,
            newlines_in_values=bool(dialect.escape) and _has_words(self.head),
            invalid_row_handler=keep_ragged_line,
        )
        convert_options = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with stream:
            for batch in pa.csv.open_csv(stream, read_options, parse_options, convert_options):
                for values in batch.columns:
                    self._check_fields(values, dialect.separator)
                texts = pa.table([values.view(pa.string()) for values in batch.columns], names)
                texts = self._drop_skipped_rows(texts)
                yield pa.table(
                    {name: _repair_utf8(texts[name]) for name in names if name in columns or name == names[0]}
                )
        rows = [row for line in ragged_lines for row in self._parse_ragged_line(line, dialect)]
        yield self._drop_skipped_rows(self._to_table(rows))

    def _parse_ragged_line(self, line: str, dialect: Dialect) -> list[Row]:
        """Parse a line with too few or too many fields. Only a line with a break must have valid quotes."""
        rows = list(dialect.parse_rows(line, str(self.file) if "\n" in line or "\r" in line else None))
        return rows or list(Dialect(dialect.separator, "").parse_rows(line))

    def _open_for_arrow(self) -> tuple[pa.NativeFile, Dialect, str]:
        """Return a stream that Arrow can parse, with its dialect and encoding."""
        dialect = self.format.dialect
        if self.is_workbook:
            return pa.BufferReader(self.head.encode()), STANDARD_DIALECT, "utf8"
        is_separator_supported = len(dialect.separator) == 1 and dialect.separator.isascii()
        has_padded_quotes = bool(dialect.escape and re.search(f'{re.escape(dialect.separator)} +"', self.head))
        if is_separator_supported and not has_padded_quotes and not self.is_aligned:
            return self.file.open_stream(), dialect, "utf8" if is_utf8(self.encoding) else self.encoding
        text = (
            self.file.read_content()
            .decode("utf-8" if is_utf8(self.encoding) else self.encoding, "replace")
            .lstrip("\ufeff")
        )
        if self.is_aligned or has_padded_quotes or (dialect.escape and '"' in self.head):
            return (
                pa.BufferReader(_format_rows(dialect.parse_rows(text, str(self.file))).encode()),
                STANDARD_DIALECT,
                "utf8",
            )
        content = text.replace(dialect.separator, UNIT_SEPARATOR).encode()
        return pa.BufferReader(content), Dialect(UNIT_SEPARATOR, ""), "utf8"

    def _check_fields(self, values: pa.Array, separator: str) -> None:
        """Raise `DataError` for a field that is too long, or that holds the rows after an unclosed quote."""
        max_length = pc.max(pc.binary_length(values)).as_py() or 0
        if max_length > MAX_FIELD_LENGTH:
            raise DataError(
                f"{self.file} has a field of over {MAX_FIELD_LENGTH:,} characters. Check its quotes.", str(self.file)
            )
        column_count = len(self.format.names)
        if max_length < 2 * column_count or b"\n" not in values.buffers()[2].to_pybytes():
            return
        cell = f"[^\\s{re.escape(separator)}][^\\n{re.escape(separator)}]*"
        row = f"\\n({cell})?({re.escape(separator)}({cell})?){{{column_count - 1}}}\\r?\\n"
        for field in values.filter(pc.match_substring_regex(values, row)).to_pylist():
            first_line, *other_lines = field.decode(errors="replace").splitlines()
            if all(line.count(separator) == column_count - 1 and line for line in other_lines[:-1] or other_lines):
                raise DataError(
                    f"{self.file} has a quote that is not closed, before {first_line[:60]!r}. Correct it.",
                    str(self.file),
                )

    def _to_table(self, rows: list[Row]) -> pa.Table:
        names = self.format.names
        columns = {
            name: pa.array([(row[index] or None) if index < len(row) else None for row in rows], pa.string())
            for index, name in enumerate(names)
        }
        overflows = [next(filter(None, row[len(names) :]), None) for row in rows]
        return pa.table(columns | {OVERFLOW: pa.array(overflows, pa.string())})

    def _drop_skipped_rows(self, batch: pa.Table) -> pa.Table:
        """Drop the titles and the header wherever they recur, and the empty rows."""
        names = self.format.names
        skipped_rows = [
            dict(zip(names, (*row, *[""] * len(names)), strict=False)) for row in {*self.format.skipped_rows, ()}
        ]

        def trim_texts(texts: pa.ChunkedArray) -> pa.ChunkedArray:
            return pc.ascii_trim_whitespace(texts).fill_null("")

        first_cells = trim_texts(batch[names[0]])
        if not pc.any(pc.is_in(first_cells, pa.array([row[names[0]] for row in skipped_rows]))).as_py():
            return batch
        cells = {name: trim_texts(batch[name]) for name in batch.column_names}
        matches = (
            reduce(pc.and_, (pc.equal(cells[name], row.get(name, "")) for name in cells)) for row in skipped_rows
        )
        return batch.filter(pc.invert(reduce(pc.or_, matches)))


def find_escaped_lines(file: InputFile) -> list[str]:
    """Return lines of `file` that contain `ESCAPED_QUOTE`, by scanning it in this process."""
    with file.open_stream() as stream:
        while block := stream.read(BLOCK_BYTES):
            if b"\\" in block and (lines := select_escaped_lines(block.decode(errors="replace"))):
                return lines
    return []


def select_escaped_lines(text: str) -> list[str]:
    return (
        [line for line in text.splitlines() if ESCAPED_QUOTE in line][:MAX_ESCAPED_LINES]
        if ESCAPED_QUOTE in text
        else []
    )


def _has_words(text: str) -> bool:
    """Return whether `text` has letters or quotes below its first line. A file of numbers needs fewer checks."""
    return bool(re.compile(r'"|[^\W\d]{2}').search(text, re.match(r"[^\r\n]*", text).end()))  # type: ignore[union-attr]


def _take_first_lines(text: str) -> str:
    end = max(text.find(line_end, FORMAT_SAMPLE_LENGTH) for line_end in "\r\n")
    return text[:end] if end > 0 else text


def _format_rows(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _repair_utf8(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `texts` with U+FFFD for invalid bytes, as Spark does. The parser rejects that character in ids."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        values = texts.cast(pa.binary()).to_pylist()
        return pa.chunked_array([[value and value.decode(errors="replace") for value in values]], pa.string())
    return texts
