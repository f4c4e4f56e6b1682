"""Detection of a CSV file's separator, quoting and column names from its first lines."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from recsys_spark.errors import DataError, format_setting
from recsys_spark.ingest.schema.names import ROLE_PATTERNS, matches_name, normalize_name
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.settings import FileSettings

SEPARATORS = ["\t", ";", "|", ",", " "]
DIALECT_SAMPLE_LINES = 200
MAX_HEADER_ROW = 30
MAX_FIELD_LENGTH = 2**20
UNIT_SEPARATOR = "\x1f"  # replaces a separator of several characters, which CSV parsers do not accept
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
TIMESTAMP = re.compile(r"\d{9,}(\.\d+)?|\d{1,4}([-/.]) ?\d{1,2}\2 ?\d{1,4}\b.*")
csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_LENGTH))

Row = tuple[str, ...]


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str  # of a quote inside quotes; empty if quotes are plain characters

    def parse_rows(self, text: str, name: str | None = None) -> Iterator[Row]:
        """Yield the trimmed non-empty rows of `text`. Invalid quotes end them, or with a `name` raise `DataError`."""
        separator = self.separator if len(self.separator) == 1 else UNIT_SEPARATOR
        reader = csv.reader(
            io.StringIO(text.replace(self.separator, separator), newline=None),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if self.escape else csv.QUOTE_NONE,
            escapechar="\\" if self.escape == "\\" else None,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for row in reader:
                if any(cells := tuple(cell.strip().replace(separator, self.separator) for cell in row)):
                    yield cells
        except csv.Error as error:
            if name:
                line = text.splitlines()[reader.line_num - 1 :][:1]
                raise DataError(
                    f"{name} has invalid quotes near {''.join(line)[:60]!r}: {error}. Correct them.", name
                ) from error


@dataclass(frozen=True)
class CsvFormat:
    """The layout of one file. Files with equal formats can be read in one scan."""

    dialect: Dialect
    names: Row
    skipped_rows: tuple[Row, ...]  # the header, and any title above it
    has_header: bool
    sample_rows: list[Row] = field(compare=False)


def detect_csv_format(
    text: str, name: str, spec: InputSpec, settings: FileSettings, escaped_lines: Sequence[str] = ()
) -> CsvFormat:
    """Return the format of the file `name`, which starts with `text`.

    `escaped_lines` are lines from anywhere in the file that have a backslash before a quote.
    """
    dialect = _detect_dialect(text, settings.separator)
    backslash_dialect = replace(dialect, escape="\\")
    if dialect.escape and any(
        any(backslash_dialect.parse_rows(line)) and not any(dialect.parse_rows(line)) for line in escaped_lines
    ):
        dialect = backslash_dialect
    if not (rows := list(dialect.parse_rows(text))):
        raise DataError(
            f"{name} has no row that can be read. Check that it is a table, and that its quotes are closed.", name
        )
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    first_index, has_id_names = _find_first_row(rows, width, settings)
    has_header = settings.header
    if has_header is None:
        has_header = has_id_names or _starts_with_header(rows[first_index:], name)
    body = rows[first_index + has_header :]
    names = _deduplicate_names(rows[first_index] if has_header else _name_by_position(spec, width, body))
    return CsvFormat(dialect, names, tuple(rows[: first_index + has_header]), has_header, body)


def _detect_dialect(text: str, separator: str | None) -> Dialect:
    """Detect the separator, unless it is given, and the quoting. CleverCSV knows only one-character separators."""
    import clevercsv  # Its import is slow, and only CSV files need it.

    lines = [line for line in text.replace("\0", "").splitlines()[:DIALECT_SAMPLE_LINES] if line.strip()]
    if not separator and sum("::" in line for line in lines) > len(lines) / 2:
        separator = "::"
    sample = re.sub(" +", " ", "\n".join(lines).replace(separator or UNIT_SEPARATOR, UNIT_SEPARATOR))
    sample = re.sub(f" ?([\t;|,{UNIT_SEPARATOR}]) ?", r"\1", sample)
    detected = clevercsv.Detector().detect(sample, [UNIT_SEPARATOR] if separator else SEPARATORS) if lines else None
    if not detected:
        return Dialect(separator or ",", '"')
    is_one_column = not detected.delimiter or (detected.delimiter == " " and " " not in lines[0].strip())
    are_quotes_plain = '"' in sample and detected.quotechar != '"'
    return Dialect(separator or ("," if is_one_column else detected.delimiter), "" if are_quotes_plain else '"')


def _find_first_row(rows: list[Row], width: int, settings: FileSettings) -> tuple[int, bool]:
    """Return the index of the first row below any titles, and whether it has the names of id columns."""
    explicit_names = (re.escape(normalize_name(name)) for name in settings.id_columns if name)
    id_patterns = ["id", *ROLE_PATTERNS["user"], *ROLE_PATTERNS["item"], *explicit_names]

    def count_id_names(row: Row) -> int:
        count = sum(matches_name(cell, *id_patterns) for cell in row if not cell.isdigit())
        is_data = NUMBER.fullmatch(row[0]) or (count < 2 and re.search(r"\d", row[0]))
        return 0 if is_data else count

    def is_title(row: Row) -> bool:
        return width > 1 and not any(row[1:]) and not NUMBER.fullmatch(row[0])

    def is_full(row: Row) -> bool:
        return sum(map(bool, row)) >= width and (width > 1 or " " not in row[0])

    # A full row is data or the header, so the search ends there.
    top_rows = rows[: MAX_HEADER_ROW if settings.header is not False else 0]
    full_index = next((index for index, row in enumerate(top_rows) if is_full(row)), len(top_rows))
    candidates = enumerate(top_rows[: full_index + 1])
    if header_indices := [index for index, row in candidates if count_id_names(row) and not is_title(row)]:
        return max(header_indices, key=lambda index: count_id_names(rows[index])), True
    return next((index for index, row in enumerate(rows) if not is_title(row)), 0), False


def _starts_with_header(rows: list[Row], name: str) -> bool:
    """Return whether a first row of unknown words is a header. It is if it lacks the digits of the rows below."""
    first_row = rows[0]
    columns = list(zip(*(row for row in rows[1:] if len(row) == len(first_row)), strict=True))
    if any(NUMBER.fullmatch(cell) for cell in first_row[:2]) or not columns:
        return False
    for cell, column in zip(first_row, columns, strict=True):
        values = list(filter(None, column))
        if cell and values and not re.search(r"\d", cell) and all(re.search(r"\d", value) for value in values):
            return True
    if any(re.search(r"\d", cell) or cell in column for cell, column in zip(first_row, columns, strict=True)):
        return False
    raise DataError(
        f"{name}: its first row, {', '.join(first_row)[:80]}, could be a header or data. "
        f"Say which with {format_setting('header', True)} or false.",
        name,
    )


def _deduplicate_names(header: Row) -> Row:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = cell or f"column {number}"
        while name.lower() in map(str.lower, names):
            name += "_"  # It normalizes to the same name, so its role stays ambiguous.
        names.append(name)
    return tuple(names)


def _name_by_position(spec: InputSpec, width: int, body: list[Row]) -> Row:
    """Return the usual roles of the columns of a file without a header, and "" for the unknown ones."""
    if spec.purpose == "items":
        roles = ["item", "title"]
    elif spec.required_roles == ("user",):
        roles = ["user"]
    elif width == 1:
        roles = ["id"]
    elif width > 4 and spec.is_training_log:
        roles = []
    else:
        columns = ([row[index] for row in body if row[index:] and row[index]] for index in range(2, min(width, 4)))
        roles = ["user", "item", *map(_infer_role, columns)]
    return (*roles, *[""] * width)[:width]


def _infer_role(values: list[str]) -> str:
    if all(map(TIMESTAMP.fullmatch, values)):
        return "timestamp"
    return "rating" if any(map(NUMBER.fullmatch, values)) else "event"
