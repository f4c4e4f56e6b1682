"""Event exports of real systems are read without settings, by both readers."""

import io
import json
import zipfile

import pandas as pd
import pytest

from recsys_spark import InputError
from recsys_spark.dataset.item_wording import ItemDescriber
from recsys_spark.runtime.local import LocalRuntime
from tests.ingest.helpers import compute_popularity, read_log, train_popular, write_file


def make_csv(header, *groups):
    """Return a CSV file in which each group is a count of users and their rows, with `{}` for the user."""
    rows = [row.format(user) for count, *templates in groups for user in range(1, count + 1) for row in templates]
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("header", "ignored_rows", "loved_row"),
    [
        ("user,item,clicked", ["{},ignored,0"], "{},loved,1"),
        ("user,item,label", ["{},ignored,False"], "{},loved,True"),
        ("user,item,feedback_type", ["{},ignored,read"], "{},loved,like"),
        ("user,item,type", ["{},ignored,view"], "{},loved,purchase"),
        ("user,item,event_type", ["{},ignored,cart", "{},ignored,remove_from_cart"], "{},loved,view"),
        ("user,item,event_name", ["{},ignored,purchase", "{},ignored,refund"], "{},loved,view_item"),
        ("user,item,event", ["{},ignored,view", "{},ignored,Dislike"], "{},loved,view"),
        ("user,item,type,qty", ["{},ignored,Sale,2", "{},ignored,Return,2"], "{},loved,Sale,1"),
        ("user,item,status", ["{},ignored,returned"], "{},loved,delivered"),
        ("user,item,status,qty", ["{},ignored,ok,2", "{},ignored,Refunded,2"], "{},loved,ok,1"),
        ("user,item,is_return", ["{},ignored,0", "{},ignored,1"], "{},loved,0"),
        ("user,item,qty", ["{},ignored,6", "{},ignored,(6)"], "{},loved,1"),
        ("user,item,qty", ["{},ignored,6", "{},ignored,6-"], "{},loved,1"),
    ],
)
def test_a_column_that_changes_the_meaning_of_rows_is_read(runtime, tmp_path, header, ignored_rows, loved_row):
    path = write_file(tmp_path, make_csv(header, (30, *ignored_rows), (10, loved_row)))
    assert next(iter(compute_popularity(runtime, path))) == "loved"


def test_a_return_after_the_sample_is_read(runtime, tmp_path):
    path = write_file(tmp_path, make_csv("user,item,status", (11_000, "{},a,paid"), (10_999, "{},a,returned")))
    assert compute_popularity(runtime, path) == {"a": 1}


@pytest.mark.parametrize(
    ("header", "row", "message", "remedy"),
    [
        ("user,item,rating,clicked", "{},a,4,1", "0/1 column clicked", {"rating_column": "rating"}),
        ("user,item,is_click,is_like", "{},a,0,1", "0/1 column is_click", {"rating_column": "is_like"}),
        ("user,item,stars,status", "{},a,4,returned", "marks returns", {"status_column": "none"}),
    ],
)
def test_conflicting_meanings_are_rejected_until_one_is_chosen(tmp_path, header, row, message, remedy):
    path = write_file(tmp_path, make_csv(header, (5, row)))
    with pytest.raises(InputError, match=message):
        read_log(LocalRuntime(), path)
    assert read_log(LocalRuntime(), path, **remedy).stats.row_count == 5


def make_ga4_events():
    for user in range(6):
        visit = {"user_pseudo_id": f"100{user}.1767225600", "user_id": "c0" if user == 0 else None}
        visit |= {"event_timestamp": str(1_767_225_600_000_000 + user), "device": {"category": "mobile"}}
        items = [{"item_id": f"SKU{index}", "item_name": f"Lamp {index}", "quantity": "1"} for index in (user % 3, 3)]
        yield visit | {"event_name": "session_start", "items": []}
        yield visit | {"event_name": "purchase", "items": items, "ecommerce": {"total_item_quantity": 2}}


@pytest.mark.parametrize("file_format", ["json", "parquet"])
def test_an_array_of_items_gives_one_row_for_each(runtime, tmp_path, file_format):
    path = write_file(tmp_path, "\n".join(map(json.dumps, make_ga4_events())))
    if file_format == "parquet":
        pd.DataFrame(make_ga4_events()).to_parquet(path)
    model = train_popular(runtime, path)
    data = model.bundle.data
    assert (len(data.users), len(data.items), data.pair_count) == (6, 4, 12)
    assert model.run_record.facts["inputs"]["ratings"]["skipped_rows"] == {"events without an item": 6}
    assert ItemDescriber.from_dataset(data).describe_item(3) == "Lamp 3"


@pytest.mark.parametrize("settings", [{}, {"user_column": "user.id", "item_column": "properties.sku"}])
@pytest.mark.parametrize(
    "content",
    ['{"user": {"id": 1}, "properties": {"sku": "a"}}', "user.id,properties.sku\n1,a\n"],
    ids=["struct", "flat"],
)
def test_dotted_names_are_columns(runtime, tmp_path, content, settings):
    rows = read_log(runtime, write_file(tmp_path, content), **settings)
    assert rows.columns == {"user": "user.id", "item": "properties.sku"}


def test_the_first_line_of_an_order_names_the_customer_and_status_of_all(runtime, tmp_path):
    lines = ["#{0}1,c{0}@example.com,paid,1,A", "#{0}1,,,1,B", "#{0}2,c{0}@example.com,refunded,1,C", "#{0}2,,,1,D"]
    header = "Name,Email,Financial Status,Lineitem quantity,Lineitem sku,Receipt Number"  # The last column is empty.
    path = write_file(tmp_path, make_csv(header, (4, *(f"{line}," for line in lines))))
    assert read_log(runtime, path).guest_row_count == 0
    assert compute_popularity(runtime, path) == {"A": 4, "B": 4, "C": 0, "D": 0}


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("user_id,user_pseudo_id,item_id", ",p{},a", ["user_pseudo_id", "item_id"]),
        ("user_id,user_pseudo_id,item_id", "u{0},p{0},a", ["user_id", "item_id"]),
        ("user_idx,item_idx", "{},1", ["user_idx", "item_idx"]),
        ("CUSTOMER_NUMBER,MATERIAL_NUMBER", "{},1", ["CUSTOMER_NUMBER", "MATERIAL_NUMBER"]),
        ("customer_id,product_id,sku", "{},,a", ["customer_id", "sku"]),
    ],
)
def test_columns_are_chosen_by_names_and_values(tmp_path, header, row, expected):
    assert list(read_log(LocalRuntime(), write_file(tmp_path, make_csv(header, (5, row)))).columns.values()) == expected


def test_leading_guest_rows_do_not_displace_the_user_column(runtime, tmp_path):
    path = write_file(tmp_path, make_csv("user_id,visitor_id,item", (10_001, ",v{},a"), (12_000, "u{0},v{0},a")))
    assert read_log(runtime, path).columns["user"] == "user_id"


def test_the_log_joins_the_catalog_on_the_column_that_both_have():
    log = pd.DataFrame({"user": range(4), "asin": ["a", "a1", "b1", "b2"], "parent_asin": ["a", "a", "b", "b"]})
    catalog = pd.DataFrame({"parent_asin": ["a", "b"], "title": ["saw", "drill"]})
    assert train_popular(LocalRuntime(), log, catalog).bundle.data.items.ids.to_pylist() == ["a", "b"]


@pytest.mark.parametrize("log_column", ["article_id", "item"])
def test_the_catalog_joins_on_the_column_with_the_ids_of_the_log(log_column):
    log = pd.DataFrame({"user": [1, 2], log_column: ["0101", "0102"]})
    catalog = pd.DataFrame({"product_code": "01", "article_id": ["0101", "0102"], "title": ["vest", "top"]})
    assert ItemDescriber.from_dataset(train_popular(LocalRuntime(), log, catalog).bundle.data).describe_item(1) == "top"


def test_item_columns_of_the_log_become_the_catalog(runtime, tmp_path):
    rows = ["{0},a,Tools,9.5,review {0}", "{0},b,TOOLS,3,note {0}", "{0},c,Toys,4,text {0}"]
    path = write_file(tmp_path, make_csv("user,item,category,price,title", (5, *rows), (2, "1{},a,,8,x")))
    model = train_popular(runtime, path, per_category=1)
    assert model.popular()["item"].tolist() == ["a", "c"]
    assert model.bundle.data.item_features.titles is None  # A title that varies by row is that of a review.


@pytest.mark.parametrize("marker", ["0", "-1", "(not set)", "guest", "NULL"])
@pytest.mark.parametrize("user_format", ["{}", "u{}x"])
def test_a_frequent_marker_is_a_guest(tmp_path, marker, user_format):
    path = write_file(tmp_path, make_csv("user,item", (20, f"{user_format},a"), (15, f"{marker},b")))
    assert read_log(LocalRuntime(), path).guest_row_count == 15


def test_user_0_with_a_plausible_share_is_a_user():
    assert read_log(LocalRuntime(), pd.DataFrame({"user": [0] * 12 + [1, 2] * 6, "item": 1})).guest_row_count == 0


def test_recent_rows_have_the_guest_markers_of_training():
    model = train_popular(LocalRuntime(), pd.DataFrame({"user": [0] * 12 + [1, 2], "item": range(14)}))
    assert set(model.recommend(recent=pd.DataFrame({"user": [0], "item": [1]}))["user"]) == {1, 2}


@pytest.mark.parametrize(
    "source", ["user,item\n1.515915625519388e+18,a\n", pd.DataFrame({"user": [2.0**60], "item": 1})]
)
def test_ids_that_were_rounded_to_floats_are_rejected(runtime, tmp_path, source):
    with pytest.raises(InputError, match="was rounded"):
        read_log(runtime, write_file(tmp_path, source) if isinstance(source, str) else source)


@pytest.mark.parametrize("total_row", ["Total,,9", ",Total,9", "Grand total:,TOTAL,9"])
def test_a_total_row_is_skipped(runtime, tmp_path, total_row):
    path = write_file(tmp_path, make_csv("user,item,qty", (9, "{},7,1"), (1, total_row)))
    assert compute_popularity(runtime, path) == {7: 9}


def test_a_total_row_of_the_catalog_leaves_ids_numeric(tmp_path):
    catalog = write_file(tmp_path, make_csv("item,price", (9, "{},2"), (1, "Total,18")))
    data = train_popular(LocalRuntime(), pd.DataFrame({"user": [1], "item": [1]}), catalog).bundle.data
    assert data.items.ids.to_pylist() == list(range(1, 10))


@pytest.mark.parametrize("settings", [{}, {"timestamp_column": "day"}])
def test_day_numbers_are_days(runtime, tmp_path, settings):
    path = write_file(tmp_path, make_csv("user,item,day", (20, "{},old,0"), (5, "{},new,14")))
    assert compute_popularity(runtime, path, half_life=7, **settings) == pytest.approx({"new": 5, "old": 5})


def test_order_numbers_give_the_order_of_events():
    log = pd.DataFrame({"user": 1, "item": ["c", "a", "b"], "order_number": [3, 1, 2]})
    data = train_popular(LocalRuntime(), log).bundle.data
    assert data.items.take_ids(data.get_events().collect().cols).to_pylist() == ["a", "b", "c"]
    with pytest.raises(InputError, match="only the order numbers"):
        train_popular(LocalRuntime(), log, half_life=7)


def make_zip(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_zip_with_one_table_is_read(runtime, tmp_path):
    path = write_file(tmp_path, make_zip(log="user,item\n1,a\n", README="text"), "log.zip")
    assert compute_popularity(runtime, path) == {"a": 1}


def test_a_zip_with_several_tables_is_rejected(tmp_path):
    with pytest.raises(InputError, match="contains log, items"):
        read_log(LocalRuntime(), write_file(tmp_path, make_zip(log="user,item", items="item"), "log.zip"))


@pytest.mark.parametrize(
    ("encoding", "item"),
    [
        ("cp1254", "Şeker İçecek ağaç ılık süt"),
        ("cp874", "เสื้อยืดสีขาว กางเกงยีนส์"),
        ("big5", "白色上衣 藍色牛仔褲 運動鞋"),
    ],
)
def test_code_pages_are_detected(runtime, tmp_path, encoding, item):
    path = write_file(tmp_path, make_csv("user,item", (3, "{}," + item)).encode(encoding))
    assert list(compute_popularity(runtime, path)) == [item]


def test_an_unclosed_quote_does_not_swallow_rows(tmp_path):
    text = make_csv("user,item,note", (300, '{},a,"fine"'), (1, '{},b,"oops'), (5, "{},c,fine"))
    with pytest.raises(InputError, match="quote"):
        read_log(LocalRuntime(), write_file(tmp_path, text))


@pytest.mark.xdist_group("jvm")  # The command starts Spark for `where`.
def test_where_compares_long_ids_exactly(cli, tmp_path):
    path = write_file(tmp_path, "user,item\n1515915625519388267,a\n1515915625519388268,b\n")
    flags = ["--model", "popular", "--set", "where=user != 1515915625519388267"]
    assert cli("run", "--ratings", path, *flags, "--out", tmp_path / "out")[0] == 0
    assert pd.read_parquet(tmp_path / "out/popular")["item"].tolist() == ["b"]


def test_recent_rows_without_the_column_of_where_are_rejected(spark, cli, tmp_path):
    path = write_file(tmp_path, "user,item,price\n1,a,2\n")
    cli("train", "--ratings", path, "--model", "popular", "--set", "where=price > 0", "--out", tmp_path / "model")
    recent = write_file(tmp_path, "user,item\n1,b\n", "recent.csv")
    status, output = cli("recommend", tmp_path / "model", "--recent", recent, "--out", tmp_path / "out")
    assert status == 2
    assert "does not suit" in output
