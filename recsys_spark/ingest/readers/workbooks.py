"""The one table of a workbook, as rows of text."""

import io
from collections.abc import Iterator
from datetime import date, time
from typing import Any

from recsys_spark.errors import DataError, format_setting
from recsys_spark.ingest.readers.input_file import InputFile

MAX_WORKBOOK_BYTES = 25 * 2**20


def read_sheet(file: InputFile, sheet_name: str | None) -> Iterator[list[Any]]:
    """Return the rows of the sheet `sheet_name` of the workbook `file`, or of its only non-empty sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    content = file.read_head(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise DataError(
            f"{file} is over {MAX_WORKBOOK_BYTES >> 20} MiB, the limit for a workbook. Save it as CSV or Parquet.",
            str(file),
        )
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except CalamineError as error:
        raise DataError(f"{file} is not a workbook that can be read ({error}). Save it as CSV.", str(file)) from error
    matching_sheets = [sheet for name, sheet in sheets.items() if sheet.height and sheet_name in (None, name)]
    if len(matching_sheets) != 1:
        raise DataError(
            f"{file} has the sheets {', '.join(sheets)}. Name one that holds a table with "
            f"{format_setting('sheet', 'NAME')}.",
            str(file),
        )
    return (list(map(_format_cell, row)) for row in matching_sheets[0].to_python())


def _format_cell(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < 1e15 else f"{cell:.14E}"  # A workbook keeps 15 digits.
    return cell.isoformat() if isinstance(cell, date | time) else cell
