"""JSON Lines files and JSON arrays, as Arrow tables with the types that Spark infers."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys_spark.errors import DataError
from recsys_spark.ingest.readers.decoding import decode_text, is_utf8
from recsys_spark.ingest.readers.frames import convert_records
from recsys_spark.ingest.readers.input_file import InputFile

BLOCK_BYTES = 2**24


def read_json(file: InputFile, encoding: str, is_array: bool) -> pa.Table:
    """Return the records of `file`, with columns in alphabetical order. Dates stay text, for the parser."""
    table = None
    if is_utf8(encoding) and not is_array:
        table = _read_uniform_lines(file)
    if table is None:
        text = decode_text(file.read_content(), str(file), "utf-8" if is_utf8(encoding) else encoding)[0]
        try:
            records = json.loads(text) if is_array else [_parse_line(line) for line in text.split("\n") if line.strip()]
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file} is not valid JSON: {error}. Export it again.", str(file)) from error
        table = convert_records([record if isinstance(record, dict) else {} for record in records])
    return table.select(sorted(table.column_names))


def _read_uniform_lines(file: InputFile) -> pa.Table | None:
    """Read `file` with Arrow. Return None if a line is malformed, or a field has several types."""
    read_options = pa.json.ReadOptions(block_size=BLOCK_BYTES)
    try:
        with file.open_stream() as stream:
            table = pa.json.read_json(stream, read_options)
        if date_fields := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
            with file.open_stream() as stream:
                table = pa.json.read_json(stream, read_options, pa.json.ParseOptions(pa.schema(date_fields)))
    except pa.ArrowInvalid:
        return None
    # Arrow rounds integers beyond 64 bits, which may be ids.
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    return None if any((pc.max(column).as_py() or 0) >= 2**63 for column in floats) else table


def _parse_line(line: str) -> Any:
    """Return None for a malformed line. As in Spark, it becomes an empty row, which the parser reports."""
    try:
        return json.loads(line)
    except ValueError:
        return None
