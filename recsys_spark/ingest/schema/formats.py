"""Inference of how a column writes its numbers or its timestamps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.input_format import TimeFormat
from recsys_spark.dataset.timeline import DAY
from recsys_spark.errors import DataError, format_setting
from recsys_spark.ingest.parsing.dates import (
    DATE_SHAPE,
    MAX_COMPACT_DATE,
    MIN_COMPACT_DATE,
    YEAR_LAST,
    parse_timestamps,
)
from recsys_spark.ingest.parsing.numbers import AMBIGUOUS_NUMBER, normalize_number_texts, parse_numbers
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.names import matches_name
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

# For each decimal mark, the numbers that prove it.
DECIMAL_EVIDENCE = {
    ",": re.compile(r"-?[\d. ]*,\d+|-?\d{1,3}(\.\d{3}){2,}"),
    ".": re.compile(r"-?[\d, ]*\.\d+|-?\d{1,3}(,\d{3}){2,}"),
}
SPREADSHEET_DATE = re.compile(r"[2-6]\d{4}([.,]\d+)?")
SPREADSHEET_FORMAT = TimeFormat("spreadsheet", origin=25_569, step=DAY)
MAX_DAY_NUMBER = 20_000  # A larger one is a spreadsheet date.
MIN_EPOCH_SECONDS = 1e8  # A smaller number is a timestamp only if the name of its column leaves no doubt.
ORDER_SPAN = 365 * DAY  # Order numbers are one day apart, or closer if they would exceed this span.
TIMESTAMP_PROBE_COUNT = 20


def infer_decimal_mark(table: Table, column: str, texts: Sequence[str] | None = None) -> str | None:
    """Return the decimal mark that `texts` show, by default those of `column` in the sample, or None.

    Raises:
        DataError: If a number such as 1,234 could have decimals or thousands.
    """
    if not pa.types.is_string(table.get_type(column)):
        return None
    distinct_texts = pc.unique(pa.array(table.get_sample_texts(column) if texts is None else texts, pa.string()))
    numbers = normalize_number_texts(distinct_texts).to_pylist()
    ambiguous = [number for number in numbers if re.fullmatch(AMBIGUOUS_NUMBER, number)]
    unambiguous = set(numbers) - set(ambiguous)
    for mark, evidence in DECIMAL_EVIDENCE.items():
        if any(map(evidence.fullmatch, unambiguous)):
            return mark
    if not ambiguous:
        return None
    marks = {number[-4] for number in ambiguous}
    has_integers = any(re.fullmatch(r"-?\d+", number) for number in unambiguous)
    # No format writes both 850 and 1.200 as decimals: it would pad the first, or trim the second.
    if len(marks) == 1 and has_integers and any(number.endswith("0") for number in ambiguous):
        return "," if marks == {"."} else "."
    if marks == {"."} and not matches_name(column, names.AMOUNT):
        return "."
    raise DataError(
        f"{table.name}: '{ambiguous[0]}' in column {column} could be thousands or a decimal. "
        f"Say which with {format_setting('decimal', '.')} or {format_setting('decimal', ',')}",
        table.name,
    )


def has_timestamps(table: Table, column: str, accepts_numbers: bool = False) -> bool:
    """Return whether the first values of `column` are dates or, if `accepts_numbers`, numbers that look like times."""
    data_type = table.get_type(column)
    if not pa.types.is_string(data_type) and not (accepts_numbers and is_number_type(data_type)):
        return pa.types.is_timestamp(data_type) or pa.types.is_date(data_type)

    def is_timestamp(text: str) -> bool:
        if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d\d?)?", text):
            is_date = SPREADSHEET_DATE.fullmatch(text) or MIN_COMPACT_DATE <= float(text) <= MAX_COMPACT_DATE
            return accepts_numbers and bool(is_date or float(text) >= MIN_EPOCH_SECONDS)
        formats = (TimeFormat(date_order=order) for order in ("day-first", "month-first"))
        return bool(DATE_SHAPE.search(text[:100])) and any(
            parse_timestamps(pa.array([text]), time_format)[0].is_valid for time_format in formats
        )

    texts = table.get_sample_texts(column)[:TIMESTAMP_PROBE_COUNT]
    return sum(map(is_timestamp, texts)) > 0.8 * len(texts)


def is_number_type(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def infer_counter_format(table: Table, column: str) -> TimeFormat | None:
    """Return the format of `column` if its name and all its values make it a day, week or order number."""
    name = table.get_short_name(column)
    step = DAY if matches_name(name, names.DAY_NUMBER) else 7 * DAY if matches_name(name, names.WEEK_NUMBER) else None
    if step is None and not matches_name(name, names.ORDER_NUMBER, names.ORDER_ID):
        return None
    data_type = table.get_type(column)
    if not is_number_type(data_type) and not pa.types.is_string(data_type):
        return None
    if not all(re.fullmatch(r"\d+(\.\d+)?", text) for text in table.get_sample_texts(column)):
        return None

    def find_range(batch: pa.Table) -> tuple[float, float]:
        numbers = np.asarray(parse_numbers(batch[column].combine_chunks(), "."))  # NaN spreads to both bounds.
        return numbers.min(initial=np.inf), numbers.max(initial=-np.inf)

    lows, highs = np.array([(np.inf, -np.inf), *table.collect_batches([column], find_range)]).T
    low = float(lows.min())
    high = float(highs.max())
    if not low < high:
        return None
    if step:
        return TimeFormat("days", origin=0.0, step=step) if high < MAX_DAY_NUMBER else None
    return TimeFormat("orders", origin=low - 1, step=min(DAY, ORDER_SPAN / (high - low)))


def infer_time_format(
    table: Table, column: str, settings: InputSettings, trained: TimeFormat | None
) -> tuple[TimeFormat, str | None]:
    """Return the format of the timestamps in `column`, and a message if their day and month could be swapped.

    `trained` is the format of the training log. It decides whatever the values of `column` leave open.
    """
    if trained and not trained.has_dates:
        return trained, None
    if not trained and (counter_format := infer_counter_format(table, column)):
        return counter_format, None
    time_zone = (trained and trained.time_zone) or table.time_zone
    data_type = table.get_type(column)
    is_text = pa.types.is_string(data_type)
    expects_days = (trained and trained.counter == "spreadsheet") or matches_name(column, r".*(day|date)")
    texts = table.get_sample_texts(column) if is_text or (expects_days and is_number_type(data_type)) else []
    if texts and all(map(SPREADSHEET_DATE.fullmatch, texts)):
        return replace(SPREADSHEET_FORMAT, time_zone=time_zone), None
    date_order = settings.date_order or (trained.date_order if trained else None)
    ambiguity = None
    if example := next((text for text in texts if re.match(YEAR_LAST, text)), None):
        date_order, ambiguity = _infer_date_order(table, column, example, date_order)
    return TimeFormat(date_order=date_order, time_zone=time_zone), ambiguity


def _infer_date_order(table: Table, column: str, example: str, expected: str | None) -> tuple[str | None, str | None]:
    """Return the order of day and month in dates such as `example`, or else a message that asks for it."""

    def collect_evidence(batch: pa.Table) -> set[str]:
        parts = pc.extract_regex(pc.unique(batch[column]), YEAR_LAST).drop_null()
        first, second = (np.asarray(pc.struct_field(parts, name).cast(pa.int8())) for name in ("first", "second"))
        masks = {"day-first": first > 12, "month-first": second > 12, "matters": first != second}
        return {name for name, mask in masks.items() if mask.any()}

    evidence = collect_evidence(table.sample)
    if not expected and not evidence - {"matters"}:
        evidence = evidence.union(*table.collect_batches([column], collect_evidence))
    orders = {*evidence - {"matters"}, *filter(None, [expected])}
    if len(orders) > 1:
        cause = (
            f"contradicts date_order={expected}, which is set or comes from training"
            if expected
            else "mixes day-first and month-first dates"
        )
        raise DataError(
            f"{table.name}: column {column} {cause}. Write all dates alike, such as 2026-03-01.", table.name
        )
    if orders or not evidence or re.match(r"\d+\.", example):
        return next(iter(orders), None), None
    return None, (
        f"{table.name}: dates such as {example} could be day-first or month-first. "
        f"Say which with {format_setting('date_order', 'day-first')} or month-first."
    )
