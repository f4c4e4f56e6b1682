"""Seeded property tests: a written value parses to itself, and arbitrary bytes give rows or a clear error."""

import csv
import io
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recsys_spark import InputError
from recsys_spark.dataset.input_format import TimeFormat
from recsys_spark.ingest.parsing.dates import parse_timestamps
from recsys_spark.ingest.parsing.numbers import parse_numbers
from recsys_spark.runtime.local import LocalRuntime
from tests.ingest.helpers import parse_log, read_log, write_file

reuses_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
MINUTES = st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1)).map(
    lambda time: time.replace(second=0, microsecond=0)
)
DATE_FORMATS = [
    ("%Y-%m-%d %H:%M:%S", None),
    ("%Y%m%dT%H%M%S", None),
    ("%d/%m/%Y %H:%M", "day-first"),
    ("%m/%d/%Y %I:%M %p", "month-first"),
    ("%d.%m.%Y, %H:%M:%S", None),
    ("%a %b %d %H:%M:%S %Y", None),
    ("%B %d, %Y at %I:%M%p", None),
    ("%d/%b/%Y:%H:%M:%S", None),
]


@given(st.lists(MINUTES, min_size=1, max_size=5), st.sampled_from(DATE_FORMATS))
def test_a_formatted_time_parses_to_itself(times, date_format):
    pattern, date_order = date_format
    parsed = parse_timestamps(pa.array([time.strftime(pattern) for time in times]), TimeFormat(date_order=date_order))
    assert parsed.to_pylist() == [time.replace(tzinfo=timezone.utc).timestamp() for time in times]


@given(MINUTES, st.integers(-11, 12), st.sampled_from(["{:+03}:00", " {:+03}00", " GMT{:+03}:00", " UTC{:+}"]))
def test_a_zone_offset_has_its_sign(time, hours, zone_format):
    parsed = parse_timestamps(pa.array([f"{time:%Y-%m-%d %H:%M:%S}{zone_format.format(hours)}"]), TimeFormat())
    assert parsed[0].as_py() == time.replace(tzinfo=timezone(timedelta(hours=hours))).timestamp()


@pytest.mark.parametrize("text", ["2026-07-01 12:00", "1 July 2026 12:00", "2026-07-01 12:00 Europe/Paris"])
def test_a_time_without_an_offset_is_in_the_zone_of_the_format(text):
    parsed = parse_timestamps(pa.array([text]), TimeFormat(time_zone="Europe/Paris"))
    assert parsed[0].as_py() == datetime(2026, 7, 1, 10, tzinfo=timezone.utc).timestamp()


@pytest.mark.parametrize("text", ["2026-13-01", "03/25/2026", "2026-02-30", "2026-01-01 25:00", "yesterday", "May 5"])
def test_an_invalid_time_is_null(text):
    assert parse_timestamps(pa.array([text]), TimeFormat(date_order="day-first")).null_count == 1


@given(
    st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["{}", "€{}", "{} $"])
)
def test_a_formatted_number_parses_to_itself(cents, marks, template):
    digits = f"{abs(cents) / 100:,.2f}".translate(str.maketrans(",.", marks))
    text = template.format(f"({digits})" if cents < 0 else digits)
    assert parse_numbers(pa.array([text]), marks[1])[0].as_py() == cents / 100


@given(st.lists(st.text("0123456789.,-+:/ eETZapm(€") | st.text(), max_size=5), st.sampled_from([".", ",", None]))
def test_any_text_gives_a_number_or_null(texts, decimal_mark):
    values = pa.array(texts, pa.string())
    assert len(parse_numbers(values, decimal_mark)) == len(parse_timestamps(values, TimeFormat())) == len(texts)


@pytest.mark.parametrize(("quantities", "expected"), [(["850", "1.200"], 1200), (["850", "1.200", "0.5"], 1.2)])
@pytest.mark.parametrize("leading_row_count", [0, 11_000])
def test_a_point_before_three_digits_is_decided_by_the_column(tmp_path, quantities, expected, leading_row_count):
    text = "user;item;plays\n" + "".join(f"1;1;{quantity}\n" for quantity in ["1"] * leading_row_count + quantities)
    ratings = read_log(LocalRuntime(), write_file(tmp_path, text)).stats.value_counts["rating"].values.to_pylist()
    assert pytest.approx(expected) in ratings


IDS = st.text("abcé木 ,;|\"'", min_size=1, max_size=6).map(lambda text: f"x{text}1")


@reuses_directory
@given(
    st.lists(st.tuples(IDS, IDS, st.integers(1, 5)), min_size=3, max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_written_rows_are_read_back(tmp_path, rows, separator, quoting, line_end):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end).writerows(
        [("user", "item", "rating"), *rows]
    )
    expected = sorted(((user, item, float(rating), None) for user, item, rating in rows), key=str)
    assert parse_log(LocalRuntime(), write_file(tmp_path, text.getvalue())) == expected


SEED_FILES = [
    b'user,item,rating,date\n1,"a, b",4.5,2026-01-25 10:00\n2,c,3,2026-01-26 11:00\n3,d,1,2026-01-27 09:00\n',
    b'{"user": 1, "event": "view", "items": [{"item_id": "a"}]}\n{"user": 2, "event": "buy", "items": []}\n',
]


@reuses_directory
@given(st.sampled_from(SEED_FILES), st.lists(st.tuples(st.integers(0, 100), st.integers(0, 4), st.binary(max_size=3))))
def test_a_mutated_file_gives_rows_or_an_input_error(tmp_path, content, mutations):
    for offset, length, replacement in mutations:
        content = content[:offset] + replacement + content[offset + length :]
    try:
        rows = read_log(LocalRuntime(), write_file(tmp_path, content))
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        assert rows.stats.valid_row_count > 0
