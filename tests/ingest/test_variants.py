"""Each file dialect gives the same rows as the plain CSV file, or an error that names the cause."""

import csv
import gzip

import pandas as pd
import pytest

from recsys_spark import InputError, Popular, TfIdf
from recsys_spark.dataset import chunks
from recsys_spark.ingest.readers import input_file
from tests.ingest.helpers import parse_log, train_popular, write_file

TIMES = pd.to_datetime(["2026-03-01 00:00", "2026-01-25 14:05", "2025-12-02 09:30", "2026-02-03 12:00"])
RATINGS = pd.DataFrame(
    {
        "user": ["NA", "Zoë Müller", "x", "x"],
        "item": ["007", "7", "7", "9007199254740993"],
        "rating": [4.5, 1, 3, 0.5],
        "timestamp": TIMES.astype("int64") // 10**9,
    }
)
PLAIN_CSV = RATINGS.to_csv(index=False)


def format_csv_with_dates(date_format):
    return RATINGS.assign(timestamp=TIMES.strftime(date_format)).to_csv(index=False)


VARIANTS = {
    "semicolons": RATINGS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": RATINGS.to_csv(index=False, decimal=","),
    "tabs without a header": RATINGS.to_csv(index=False, sep="\t", header=False),
    "double colons": RATINGS.to_csv(index=False, header=False).replace(",", "::"),
    "pipes": RATINGS.to_csv(index=False, sep="|"),
    "spaces": RATINGS.to_csv(index=False, sep=" "),
    "aligned": RATINGS.to_csv(index=False, sep="\t", quoting=csv.QUOTE_NONNUMERIC).replace("\t", "   "),
    "spaces after commas": PLAIN_CSV.replace(",", " , "),
    "all quoted": RATINGS.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "all quoted with a byte order mark": RATINGS.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "byte order mark": PLAIN_CSV.encode("utf-8-sig"),
    "utf-16": PLAIN_CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": RATINGS.assign(review="Un très bon café, préparé à côté de la fenêtre")
    .to_csv(index=False)
    .encode("cp1252"),
    "crlf and empty rows": PLAIN_CSV.replace("\n", "\r\n\r\n,,,\r\n"),
    "title": "Ratings,,,\nExported on 3 March, by the shop\n\n" + PLAIN_CSV,
    "separator line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "header again": PLAIN_CSV.replace("x,7,", "user,item,rating,timestamp\nx,7,"),
    "headers": RATINGS.set_axis([" User ID", "MOVIE_ID", "Rating ", "Time"], axis=1).iloc[:, ::-1].to_csv(),
    "line breaks in text": RATINGS.assign(review='said "fine",\nthen left').to_csv(index=False),
    "milliseconds": RATINGS.assign(timestamp=RATINGS["timestamp"] * 1000).to_csv(index=False),
    "spreadsheet days": RATINGS.assign(timestamp=RATINGS["timestamp"] / 86_400 + 25_569).to_csv(index=False),
    "mixed line ends": RATINGS.assign(review="a, b").to_csv(index=False).replace("\n", "\r\n", 2),
    "iso": format_csv_with_dates("%Y-%m-%dT%H:%M:%SZ"),
    "day first": format_csv_with_dates("%d/%m/%Y %H:%M"),
    "month first": format_csv_with_dates("%m/%d/%y %I:%M %p"),
    "year first": format_csv_with_dates("%Y. %m. %d. %H:%M"),
    "month names": format_csv_with_dates("%d-%b-%Y %H:%M:%S"),
    "months spelled out": format_csv_with_dates("%B %d, %Y %H:%M"),
    "json array": RATINGS.to_json(orient="records", indent=2),
}


EXPECTED_ROWS = sorted(
    ((*row[:2], float(row[2]), float(row[3]), None) for row in RATINGS.itertuples(index=False)), key=str
)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_plain_csv(runtime, tmp_path, variant):
    assert parse_log(runtime, write_file(tmp_path, VARIANTS[variant])) == EXPECTED_ROWS


@pytest.mark.parametrize("container", ["gzip", "parts", "partitioned", "workbook", "pandas", "nanoseconds"])
def test_a_container_reads_as_the_plain_csv(runtime, tmp_path, container):
    directory = tmp_path / "év végi [1]"
    ratings_with_datetimes = RATINGS.assign(timestamp=TIMES)
    directory.mkdir()
    if container == "gzip":
        write_file(directory, gzip.compress(PLAIN_CSV.encode()), "r.csv.gz")
    elif container == "parts":
        RATINGS[:2].to_csv(directory / "a.csv", index=False)
        RATINGS[2:].iloc[:, ::-1].rename(columns=str.upper).to_csv(directory / "b.csv", index=False, sep=";")
    elif container == "partitioned":
        RATINGS.to_parquet(directory, partition_cols=["item"])
    elif container == "workbook":
        ratings_with_datetimes.to_excel(directory / "r.xlsx", startrow=2)
    else:
        ratings_with_datetimes.to_parquet(directory / "r.parquet")
    source = (
        ratings_with_datetimes.astype({"user": "category"}).set_index("item") if container == "pandas" else directory
    )
    assert parse_log(runtime, source) == EXPECTED_ROWS


@pytest.mark.parametrize(("first", "second"), [('"1,234.5"', '"2,000"'), ('"1.234,5"', "2.000"), ("1 234.5", "2 000")])
def test_thousands_and_decimal_separators_are_detected(runtime, tmp_path, first, second):
    rows = parse_log(runtime, write_file(tmp_path, f"user,item,plays\n1,1,{first}\n1,2,{second}"))
    assert [row[2] for row in rows] == [1234.5, 2000]


def test_decimal_commas_after_the_sample_are_parsed(runtime, tmp_path):
    rows = parse_log(runtime, write_file(tmp_path, "user;item;rating\n" + "1;1;4\n" * 20_000 + "2;1;3,5\n"))
    assert rows[-1] == ("2", "1", 3.5, None)


FORTY_ROW_CSV = "user,item,rating\n" + "".join(f"{n},{n % 7},{n % 5 + 1}\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("user_id,userId,item\n1,2,3\n", "could be user_id or userId.*user_column", {"user_column": "userId"}),
        ("user,item,rating,Rating\n1,2,3,4\n", "could be rating or Rating", {"rating_column": "4"}),
        (
            "who,what,order_date,pay_date\n1,2,2026-01-01,2026-01-02\n",
            "no user column.*no item column.*order_date or pay_date",
            {"user_column": "who", "item_column": "what", "timestamp_column": "pay_date"},
        ),
        ("ann,tea\nbob,jam\n", "header or data.*header=", {"header": False}),
        ("1,2,3,4,5\n", "no user column", {"user_column": 2, "item_column": 1}),
        ('user,item,plays\n1,2,"1,234"\n', "thousands or a decimal", {"decimal": "."}),
        ("user,item,rating,date\n1,1,5,03/04/2026\n1,1,2,04/03/2026\n", "date_order", {"date_order": "day-first"}),
        (
            FORTY_ROW_CSV + "1,1,55\n",
            r"rating 55, far outside the scale 1 to 5.*scale=\[1,5\]",
            {"scale": [1, 5], "bad_rows": 0.1},
        ),
        (FORTY_ROW_CSV + "1,1,4,5\n", "more fields", {"bad_rows": 0.1}),
        (FORTY_ROW_CSV + "1," + "x" * 2000 + ",4\n", "an id of over 1,000", {"bad_rows": 0.1}),
        (FORTY_ROW_CSV + "1,9.78031E+12,4\n", "was rounded", None),
        (FORTY_ROW_CSV * 3000 + "1," + "x" * 2**21 + ",4\n", "a field of over", None),
        ("x" * 2**21, "a line of over", None),
        (b"PAR1 and no more", "cut short", None),
        (bytes(range(256)) * 4, "not a text file", None),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_is_rejected_until_the_suggested_setting_is_passed(
    runtime, tmp_path, content, message, remedy
):
    path = write_file(tmp_path, content)
    with pytest.raises(InputError, match=message):
        train_popular(runtime, path)
    if remedy is not None:
        assert train_popular(runtime, path, **remedy).bundle.data.pair_count > 0


AMBIGUOUS_DATES_CSV = "user,item,rating,date\n1,1,5,03/04/2026\n1,2,2,04/03/2026\n"


def test_ambiguous_dates_are_ignored_if_not_needed(tmp_path):
    assert (
        Popular().fit_local(write_file(tmp_path, AMBIGUOUS_DATES_CSV)).batch.bundle.data.feedback.reference_time is None
    )


def test_ambiguous_dates_are_rejected_with_time_decay(tmp_path):
    path = write_file(tmp_path, AMBIGUOUS_DATES_CSV)
    with pytest.raises(InputError, match="date_order"):
        Popular(half_life=7).fit_local(path)


def test_continuous_ratings_do_not_count_toward_the_cardinality_limit(spark, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_DISTINCT_VALUES", 20_000)
    rows = spark.range(0, 60_000, 1, 2).selectExpr("id % 300 AS user", "id % 199 AS item", "1 + id / 7001 AS rating")
    feedback = Popular().fit(rows).bundle.data.feedback
    assert feedback.scale == pytest.approx((1, 1 + 59_999 / 7001), rel=1e-6)


def test_too_many_distinct_ids_are_rejected(spark, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_DISTINCT_VALUES", 30)
    with pytest.raises(InputError, match="over 30 distinct"):
        Popular().fit(spark.range(0, 50, 1, 2).selectExpr("id AS user", "1 AS item"))


def test_a_file_too_large_to_convert_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(input_file, "MAX_IN_MEMORY_BYTES", 100)
    with pytest.raises(InputError, match="save it as UTF-8"):
        Popular().fit_local(write_file(tmp_path, FORTY_ROW_CSV.replace(",", "::")))


@pytest.mark.parametrize(
    ("ratings", "items", "expected_counts", "word"),
    [
        ("ml-100k/u.data", "ml-100k/u.item", {"users": 943, "items": 1682, "pairs": 100_000}, "misérables"),
        ("ml-1m/ratings.dat", "ml-1m/movies.dat", {"users": 6040, "items": 3921, "pairs": 1_000_209}, "misérables"),
        ("ml-latest-small/ratings.csv", "ml-latest-small/movies.csv", {"users": 610, "pairs": 100_836}, "sci-fi"),
        ("ml-latest-small/ratings.csv", "ml-latest-small/tags.csv", {"users": 610, "pairs": 100_836}, "pixar"),
        ("movietweetings/ratings.dat", "movietweetings/movies.dat", {"pairs": 100_000}, "fantômas"),
    ],
)
def test_public_datasets_are_read_without_preprocessing(real_data, ratings, items, expected_counts, word):
    model = (
        TfIdf(objective="ranking", profile_terms=5, language="none")
        .fit_local(real_data / ratings, real_data / items)
        .batch
    )
    data = model.bundle.data
    counts = {"users": len(data.users), "items": len(data.items), "pairs": data.pair_count}
    assert {name: counts[name] for name in expected_counts} == expected_counts
    assert data.feedback.has_ratings
    assert word in data.text.words.ids.to_pylist()
    assert ("0002844" in data.items.ids.to_pylist()) == ("tweet" in ratings)
