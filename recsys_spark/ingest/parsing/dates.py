"""Timestamps as people write them. Arrow parses numbers, ISO 8601 and clock times, and dateparser the rest."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.input_format import TimeFormat
from recsys_spark.dataset.timeline import DAY, MAX_EPOCH_SECONDS, TIME_UNITS
from recsys_spark.errors import SettingError
from recsys_spark.ingest.parsing.distinct import keep_matches, map_distinct
from recsys_spark.kernels.block import Array

MIN_COMPACT_DATE = 19_700_101  # A number such as 20260301 is a date; as seconds it would be in August 1970.
MAX_COMPACT_DATE = 21_001_231
PROBE_LENGTH = 16  # values that are cast first, because a failing cast is slow
YEAR_LAST = r"^\s*(?P<first>\d{1,2})[-/.] ?(?P<second>\d{1,2})[-/.] ?(?:\d{4}|\d\d)\b"
YEAR_FIRST = re.compile(r"\d{4}[-/.] ?(\d{1,2})[-/.] ?\d")
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE_SHAPE = re.compile(rf"(?i)\d[-/.] ?\d{{1,2}}[-/.] ?\d|\d.{{0,6}}{MONTH_NAME}.*\d|{MONTH_NAME}.*\d\D+\d")
CLOCK = (
    r"(?i)^(?P<date>.*?)(?:[\s,]+(?:at )?|t|:)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*(?P<zone>.*)$"
)


def parse_timestamps(values: pa.Array, time_format: TimeFormat) -> pa.Array:
    """Return `values` in Unix seconds, with null for each that is no time in `time_format`."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _to_seconds(
            values if pa.types.is_timestamp(values.type) else values.cast(pa.timestamp("s")), time_format
        )
    if pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
        return pa.nulls(len(values), pa.float64())
    casts: list[Callable[[pa.Array], pa.Array]] = [partial(_convert_numbers, time_format)]
    if not pa.types.is_string(values.type):
        return casts[0](values)
    if time_format.has_dates:
        casts += [partial(_cast_iso, time_format, zone) for zone in (None, "UTC")]
    for cast in casts:
        with suppress(pa.ArrowInvalid):
            cast(values[:PROBE_LENGTH])
            return cast(values)
    return map_distinct(partial(_parse_texts, time_format), values)


def convert_datetime(timestamp: datetime, time_zone: str | None) -> float:
    """Return `timestamp` in Unix seconds. A naive one is in `time_zone`, by default UTC."""
    if timestamp.tzinfo:
        return timestamp.timestamp()
    return _to_seconds(pa.array([timestamp]), TimeFormat(time_zone=time_zone))[0].as_py()


def _to_seconds(timestamps: pa.Array, time_format: TimeFormat) -> pa.Array:
    zone = time_format.time_zone or "UTC"
    if timestamps.type.tz is None and zone not in ("UTC", "Etc/UTC", "GMT", "Z"):
        if offset := re.fullmatch(r"(?:GMT|UTC)([+-])(\d\d?):?(\d\d)?", zone):  # as Spark may name it
            zone = f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
        try:
            timestamps = pc.assume_timezone(timestamps, zone, ambiguous="earliest", nonexistent="latest")
        except pa.ArrowInvalid as error:
            raise SettingError(
                f"The time zone {zone!r} is unknown. Set spark.sql.session.timeZone to a name such as Europe/Paris."
            ) from error
    ticks_per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[timestamps.type.unit]
    return pc.divide(timestamps.cast(pa.int64()).cast(pa.float64(), safe=False), ticks_per_second)


def _cast_iso(time_format: TimeFormat, zone: str | None, texts: pa.Array) -> pa.Array:
    if zone:  # BigQuery and Shopify write a space before the zone.
        for written, iso in ((" UTC", "Z"), (" +", "+"), (" -", "-")):
            texts = pc.replace_substring(texts, written, iso)
    return _to_seconds(texts.cast(pa.timestamp("us", zone)), time_format)


def _convert_numbers(time_format: TimeFormat, values: pa.Array) -> pa.Array:
    numbers = np.asarray(values.cast(pa.float64(), safe=False))
    if time_format.counter == "epoch":
        seconds = _convert_epoch_numbers(numbers, time_format)
    else:
        with np.errstate(over="ignore"):
            seconds = (numbers - time_format.origin) * time_format.step
    if time_format.counter == "spreadsheet":
        seconds = _localize(np.round(seconds), time_format)
    return pa.array(seconds, mask=~(np.abs(seconds) < MAX_EPOCH_SECONDS))


def _convert_epoch_numbers(numbers: Array, time_format: TimeFormat) -> Array:
    seconds = numbers
    for previous_unit, unit in pairwise(TIME_UNITS):
        if (is_finer := np.abs(numbers) >= MAX_EPOCH_SECONDS * previous_unit).any():
            seconds = np.where(is_finer, numbers / unit, seconds)
    indices = np.flatnonzero((numbers >= MIN_COMPACT_DATE) & (numbers <= MAX_COMPACT_DATE))
    if len(indices):
        digits = pa.array(numbers[indices].astype(np.int64)).cast(pa.string())
        dates = map_distinct(partial(pc.strptime, format="%Y%m%d", unit="s", error_is_null=True), digits)
        date_seconds = np.asarray(_to_seconds(dates, time_format))
        seconds = seconds.copy()
        seconds[indices] = np.where(np.isnan(date_seconds), seconds[indices], date_seconds)
    return seconds


def _localize(naive_seconds: Array, time_format: TimeFormat) -> Array:
    """Return the Unix time of wall-clock times in the zone of `time_format`. NaN stays NaN."""
    is_valid = np.abs(naive_seconds) < MAX_EPOCH_SECONDS * 3
    integer_seconds = np.floor(np.where(is_valid, naive_seconds, 0))
    timestamps = pa.array(integer_seconds.astype(np.int64), pa.timestamp("s"), mask=~is_valid)
    return np.asarray(_to_seconds(timestamps, time_format)) + (naive_seconds - integer_seconds)


def _parse_texts(time_format: TimeFormat, texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[\s\p{Zs}]+", " "))
    number_texts = pc.replace_substring(keep_matches(texts, r"^-?\d+([.,]\d*)?([eE]\+?\d\d?)?$"), ",", ".")
    counted_seconds = _convert_numbers(time_format, number_texts)
    if not time_format.has_dates:
        return counted_seconds
    texts = pc.if_else(pc.is_valid(number_texts), "", texts)
    texts = pc.replace_substring_regex(texts, r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
    parts = pc.extract_regex(texts, CLOCK)
    dates = pc.coalesce(pc.struct_field(parts, "date"), texts)
    keys = pc.binary_join_element_wise(dates, pc.struct_field(parts, "zone").fill_null(""), "\n").dictionary_encode()
    days = [_parse_day(*key.split("\n"), time_format.date_order) for key in keys.dictionary.to_pylist()]
    midnights, offsets = np.array(days, float).reshape(-1, 2)[np.asarray(keys.indices)].T
    naive_seconds = midnights + _parse_clocks(parts)
    seconds = np.where(np.isnan(offsets), _localize(naive_seconds, time_format), naive_seconds - offsets)
    return pc.coalesce(counted_seconds, pa.array(seconds, from_pandas=True))


def _parse_clocks(parts: pa.Array) -> Array:
    """Return the seconds since midnight of each match of `CLOCK`: 0 without a match, and NaN if it is invalid."""

    def get_numbers(name: str) -> Array:
        texts = pc.replace_substring(keep_matches(pc.struct_field(parts, name), "."), ",", ".")
        return np.asarray(texts.cast(pa.float64()).fill_null(0))

    hours, minutes, seconds = map(get_numbers, ("hour", "minute", "second"))
    halves = pc.utf8_lower(pc.struct_field(parts, "half").fill_null(""))
    is_am, is_pm = (np.asarray(pc.equal(halves, half)) for half in "ap")
    is_valid = (hours < np.where(is_am, 13, 24)) & (minutes < 60) & (seconds < 61)
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    return np.where(is_valid, 3600 * hours + 60 * minutes + seconds, np.nan)


@lru_cache(2**16)
def _parse_day(date_text: str, zone_text: str, date_order: str | None) -> tuple[float, float]:
    """Return the naive Unix time of the day's midnight, and the offset of its zone. Each is NaN if unknown."""
    date_text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", date_text)
    date_text = re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", date_text)
    if year_at_end := re.fullmatch(r"(.* |)(\d{4})", zone_text):  # as in `Thu Jan 8 12:00:00 +0000 2026`
        date_text = f"{date_text} {year_at_end[2]}"
        zone_text = year_at_end[1].strip()
    if len(date_text + zone_text) > 100 or not DATE_SHAPE.search(date_text):
        return np.nan, np.nan
    is_region = "/" in zone_text
    year_first = YEAR_FIRST.match(date_text)
    year_last = re.match(YEAR_LAST, date_text)
    is_month_first = bool(year_last) and date_order == "month-first"
    order = "YMD" if date_text[:4].isdigit() else "MDY" if is_month_first else "DMY"
    try:
        noon = _get_parser(order).get_date_data(f"{date_text} 12:00 {'' if is_region else zone_text}").date_obj
        noon = noon.replace(tzinfo=ZoneInfo(zone_text)) if noon and is_region else noon
    except (ValueError, OverflowError, LookupError, OSError):
        return np.nan, np.nan
    # dateparser tries other orders if the given one fails, which would hide a column that mixes them.
    month = year_first[1] if year_first else year_last and year_last["first" if is_month_first else "second"]
    if noon is None or (month and noon.month != int(month)):
        return np.nan, np.nan
    offset = noon.utcoffset()
    return noon.replace(tzinfo=timezone.utc).timestamp() - DAY / 2, np.nan if offset is None else offset.total_seconds()


@cache
def _get_parser(date_order: str) -> Any:
    from dateparser.date import DateDataParser  # Its import is slow, and most files do not need it.

    settings = {"DATE_ORDER": date_order, "STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    return DateDataParser(languages=["en"], settings=settings)
