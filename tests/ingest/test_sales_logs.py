"""Reading sales logs and warehouse tables without preprocessing."""

import json

import numpy as np
import pandas as pd
import pytest

from recsys_spark import InputError, ItemKNN, Popular
from recsys_spark.models.registry import MODELS
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.runtime.sessions import create_spark_runtime
from tests.helpers import create_estimator, to_lists_by_user, to_sorted_pandas
from tests.ingest.helpers import compute_popularity, read_log, write_file


def read_csv_text(runtime, tmp_path, text, **settings):
    return read_log(runtime, write_file(tmp_path, text), **settings)


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        (
            "InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID",
            "1,A,2,2026-01-05 10:00,7",
            "CustomerID StockCode Quantity InvoiceDate",
        ),
        ("sessionId,personId,contentId,eventdate", "1,2,3,05.01.2026", "personId contentId eventdate"),
        ("BASKET_ID,household_key,PRODUCT_ID,DAY,TRANS_TIME", "1,2,3,4,1631", "household_key PRODUCT_ID"),
        ("Member_number,Date,itemDescription", "1,21-07-2025,milk", "Member_number itemDescription Date"),
        (
            "user_id:token,item_id:token,rating:float,timestamp:float",
            "1,2,3,4",
            "user_id:token item_id:token rating:float timestamp:float",
        ),
        (
            "order_item_id,product_id,buyer_id,bought,ship_date,watch_time",
            "1,2,3,2026-01-05,2026-01-07,30",
            "buyer_id product_id bought",
        ),
        ("userAgent,visitorid,itemid,my_rating,avg_rating", "x,2,3,4,4.5", "visitorid itemid my_rating"),
    ],
)
def test_columns_are_detected_by_name_and_values(tmp_path, header, row, expected):
    assert list(read_csv_text(LocalRuntime(), tmp_path, f"{header}\n{row}\n").columns.values()) == expected.split()


def test_an_ignored_date_column_is_logged(tmp_path, caplog):
    read_csv_text(LocalRuntime(), tmp_path, "user,item,delivery_date\n1,2,2026-01-05\n")
    assert "the dates in delivery_date are not read" in caplog.text


@pytest.mark.parametrize("engine", ["memory", "spark"])
def test_guests_count_toward_popularity_and_get_no_list(cli, tmp_path, engine):
    (tmp_path / "log.csv").write_text(
        "user;item;date\nNA;1;2026-03-01\n;1;2026-03-01\nnull;1;2026-03-02\n7;2;2026-03-02\n8;3;2026-03-02\n"
    )
    assert cli("run", "--ratings", tmp_path / "log.csv", "--set", f"engine={engine}", "--out", tmp_path / "out")[0] == 0
    assert pd.read_parquet(tmp_path / "out/popular")[["item", "score"]].iloc[0].tolist() == [1, 3]
    assert set(pd.read_parquet(tmp_path / "out/recommendations")["user"]) == {7, 8}
    assert json.loads((tmp_path / "out/manifest.json").read_text())["inputs"]["ratings"]["guest_rows"] == 3


def test_a_log_of_nearly_all_guests_is_rejected():
    with pytest.raises(InputError, match="99 of 100 rows have no user"):
        Popular().fit_local(pd.DataFrame({"user": [1] + [None] * 99, "item": 1}))


@pytest.mark.parametrize("guest_rows", ["every day", "last day"])
def test_the_nightly_check_rejects_an_increase_in_the_guest_share(cli, tmp_path, guest_rows):
    log = pd.DataFrame({"user": 1.0, "item": 1, "date": pd.date_range("2026-01-01", periods=30).repeat(200)})
    log.loc[log.index % 2 == 0 if guest_rows == "every day" else log.index >= 5800, "user"] = np.nan
    log.to_parquet(tmp_path / "log")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/latest.json").write_text(
        json.dumps({"name": "2026-01-30T0000-00000000", "until": "2026-01-30T00:00+00:00", "guest_share": 0})
    )
    status, output = cli(
        "nightly", "check", "--ratings", tmp_path / "log", "--until", "2026-01-31", "--out", tmp_path / "out"
    )
    assert status == 2
    assert "guest_tolerance" in output


def test_returns_cancel_purchases_regardless_of_units():
    rows = [(1, "vase", 900), (1, "vase", -900), (1, "fuel", 60), (2, "jug", 4), (2, "jug", -2), (2, "tray", -1)]
    rows += [(1, "banana", 1), (2, "banana", 0.5), (None, "lamp", 5), (None, "lamp", -5)]
    scores = compute_popularity(LocalRuntime(), pd.DataFrame(rows, columns=["customer", "product", "quantity"]))
    assert scores == pytest.approx({"banana": 2, "fuel": 1, "jug": np.log2(1.5), "vase": 0, "tray": 0, "lamp": 0})


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("buy-again", "next-item")])
def test_a_dislike_excludes_its_item_and_demotes_similar_items(films, name):
    ratings, items = films
    log = ratings[["user", "item"]].assign(event="view")
    genres = items.groupby("genre")["item"].apply(list)
    views = pd.DataFrame({"user": 0, "item": genres["Sea"][:3] + genres["Space"][:8], "event": "view"})
    views_and_dislikes = pd.concat([views, views[3:].assign(event="dislike")])
    model = (
        create_estimator(name, events={"view": 1, "dislike": -3}, seen=[])
        .fit_local(pd.concat([log, views_and_dislikes]), items)
        .batch
    )
    without_dislikes = to_sorted_pandas(model.recommend(20, history=views))["item"]
    with_dislikes = to_sorted_pandas(model.recommend(20, history=views_and_dislikes))["item"]
    assert not with_dislikes.isin(genres["Space"][:8]).any()
    if name != "popular":
        assert with_dislikes.isin(genres["Space"]).sum() < without_dislikes.isin(genres["Space"]).sum()


def test_where_keeps_rows_by_text_and_by_numbers_in_a_csv_file(spark, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,Unit Price\n1,007,$0.5\n1,POST,18\n2,free,0.0\n2,odd,n/a\n")
    assert list(
        compute_popularity(
            create_spark_runtime(spark), tmp_path / "log.csv", where="`Unit Price` > 0 AND item != 'POST'"
        )
    ) == ["007"]


@pytest.mark.parametrize("condition", ["cost > 0", "item = = 1"])
def test_an_invalid_where_condition_is_rejected(spark, tmp_path, condition):
    with pytest.raises(InputError, match="Spark SQL condition"):
        read_csv_text(create_spark_runtime(spark), tmp_path, "user,item,Unit Price\n1,007,18\n", where=condition)


@pytest.mark.parametrize("category_format", ["joined", "array", "rows"])
def test_an_item_counts_in_each_of_its_categories(category_format):
    items = pd.DataFrame({"item": [10, 11, 12, 13], "category": [["shoes", "sale"], ["shoes"], ["sale"], ["hats"]]})
    if category_format == "joined":
        items = items.assign(category=items["category"].str.join("|"))
    elif category_format == "rows":
        items = items.explode("category")
    clicks = pd.DataFrame(
        [(user, item) for user in range(4) for item in [1, 10, 11, 12, 13][: user + 2]] + [(9, 1)],
        columns=["user", "item"],
    )
    for estimator in (Popular, ItemKNN):
        model = estimator(per_category=1).fit_local(clicks, items).batch
        assert to_lists_by_user(model.recommend(3))[9] == [10, 13]
        assert to_lists_by_user(model.recommend(3, exclude=[10]))[9] == [11, 12, 13]
    assert to_lists_by_user(model.similar("items"), "neighbor")[1] == [10, 13]


@pytest.mark.parametrize("file_format", ["csv", "parquet", "utf-16"])
@pytest.mark.parametrize("ids", [["12", "007"], [7, 12]])
def test_partition_values_keep_their_spelling_as_ids(runtime, tmp_path, file_format, ids):
    for item in ids:
        directory = tmp_path / f"item={item}"
        directory.mkdir()
        rows = pd.DataFrame({"user": [1, 2], "rating": 5})
        if file_format == "parquet":
            rows.to_parquet(directory / "part")
        else:
            rows.to_csv(directory / "part", index=False, encoding=file_format.replace("csv", "utf-8"))
    assert set(compute_popularity(runtime, tmp_path)) == set(ids)


def test_a_column_of_later_files_is_read(runtime, tmp_path):
    pd.DataFrame({"user": [1], "item": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"user": [1], "item": [2], "rating": [5]}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match="1 of 2 rows cannot be used"):
        compute_popularity(runtime, tmp_path)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("pattern", ["", "/part*"])
def test_only_a_streams_committed_files_are_read(runtime, tmp_path, file_format, pattern):
    for number in (1, 2):
        getattr(pd.DataFrame({"user": [1], "item": [number]}), f"to_{file_format}")(
            tmp_path / f"part-{number}", index=False
        )
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata/0").write_text('v1\n{"path":"file:///elsewhere/part-1","action":"add"}')
    assert list(compute_popularity(runtime, f"{tmp_path}{pattern}")) == [1]


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize("first_line", [0, 2])
def test_a_row_that_looks_like_a_header_is_data(tmp_path, header, first_line):
    lines = ["u2,s2,view", "u3,s1,view", "u1,s1,cart", "u4,s2,view"][first_line:]
    assert read_csv_text(LocalRuntime(), tmp_path, "\n".join(lines), header=header).stats.row_count == len(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_backslash_escape_after_the_sample_is_parsed(runtime, tmp_path, encoding):
    text = '"user";"item"\n"é";"Zoë"\n' + '"1";"0000000001"\n' * 70_000 + '"2";"\\"X;1\\""\n'
    (tmp_path / "log.csv").write_text(text, encoding)
    assert set(compute_popularity(runtime, tmp_path / "log.csv", encoding=encoding)) == {"Zoë", "0000000001", '"X;1"'}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark_and_crlf_is_read(runtime, tmp_path, encoding):
    (tmp_path / "log.json").write_text('{"user": 1, "item": "Zoë"}\r\n{"user": 2, "item": "007"}\r\n', encoding)
    assert set(compute_popularity(runtime, tmp_path / "log.json")) == {"Zoë", "007"}


CLICKS = pd.DataFrame({"user": [1, 2, 3, 4], "item": [1, 2, 3, 4]})
ATTRIBUTE_LINES = [
    "1;Café;1\u00a0340,25;9 Jan 2026",
    "2;Cafe\u0301;３,５;2 Feb 2026",
    "3;ＣＡＦÉ.;7;3 Mar 2026",
    "4;Café;8,5;",
]
UNITS_LINE = "-;-;EUR;"


def test_inconsistently_formatted_attributes_are_normalized(tmp_path):
    (tmp_path / "items.csv").write_text("\n".join(["item;shelf;price;added", *ATTRIBUTE_LINES]))
    (tmp_path / "users.csv").write_text("\n".join(["user;shelf;price;added", UNITS_LINE, *ATTRIBUTE_LINES * 3]))
    data = create_estimator("auto").fit_local(CLICKS, tmp_path / "items.csv", tmp_path / "users.csv").batch.bundle.data
    assert data.users.ids.to_pylist() == [1, 2, 3, 4]
    assert list(data.text.plan) == ["shelf"]
    assert data.user_attributes.categories == {"shelf": ["café"]}
    assert data.user_attributes.values[:, 0].tolist() == [1340.25, 3.5, 7, 8.5]


def test_a_units_line_in_the_item_table_is_a_bad_row(tmp_path):
    (tmp_path / "items.csv").write_text("\n".join(["item;shelf;price;added", UNITS_LINE, *ATTRIBUTE_LINES]))
    with pytest.raises(InputError, match=r"1 of 5 rows cannot be used.*item='-'"):
        Popular().fit_local(CLICKS, tmp_path / "items.csv")


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_a_backslash_escape_after_an_unquoted_sample_is_parsed(runtime, tmp_path, line_end):
    text = "user,item\n" + "1,a plain garden hose\n" * 60_000 + '2,"hose, 1\\" wide"\n'
    (tmp_path / "log.csv").write_text(text, newline=line_end)
    assert set(compute_popularity(runtime, tmp_path / "log.csv")) == {"a plain garden hose", 'hose, 1" wide'}
