"""Run the examples in the documentation, and check its links and its API reference."""

import inspect
import json
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import recsys_spark
from recsys_spark import ItemKNN
from recsys_spark.models.config import Config
from recsys_spark.models.registry import MODELS
from recsys_spark.samples.shop import generate_shop
from recsys_spark.server.app import create_app
from recsys_spark.server.reloading import ModelReloader
from tests.helpers import create_estimator, load_local, to_sorted_pandas

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_code_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def read_commands():
    """Return the arguments of each indented `recsys-spark` command, in the order of `PAGES`."""
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"^    \S*recsys-spark (.*)", text, re.MULTILINE)]


def resolve_arguments(arguments, directory):
    """Return `arguments` with paths under `directory`, and with a `time_budget` of 2 seconds."""
    resolved = []
    for previous, argument in pairwise(["", *arguments]):
        is_path = previous == "--out" or (directory / argument).exists()
        resolved.append(directory / argument if is_path else re.sub("time_budget=.*", "time_budget=2", argument))
    return resolved


def run_python_examples(page, model_directory, **variables):
    """Execute the Python blocks of `page` with the globals `variables`, saving and loading at `model_directory`."""
    for code in read_code_blocks(page):
        exec(re.sub('"(result/)?model"', repr(str(model_directory)), code), dict(variables))


def read_links():
    """Return the target path and the anchor of each relative link in `PAGES`."""
    return [
        (page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]


def read_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def input_directory(spark, films, tmp_path):
    """A directory with the input files that the documented commands name."""
    shop = generate_shop(users=150)
    purchases = shop.log[shop.log["event"] == "purchase"].drop(columns="event")
    item_ids = shop.items[["item"]]
    csv_tables = {
        "ratings.csv": films[0],
        "in_stock.csv": item_ids[10:],
        "returned.csv": purchases[["user", "item"]][:5],
        "baskets.csv": item_ids[:2].assign(basket=1),
        "today.csv": purchases[-50:],
        "promotion.csv": item_ids[:3].assign(boost=2),
        "customers.csv": pd.DataFrame({"user": range(1, 160), "age": range(20, 179)}),
        "deleted.csv": pd.DataFrame({"user": [3, 4]}),
    }
    for file_name, table in csv_tables.items():
        table.to_csv(tmp_path / file_name, index=False)
    purchases.rename(columns={"user": "CustomerID", "item": "StockCode"}).to_csv(tmp_path / "sales.csv")
    purchases[["order", "item"]].rename(columns={"order": "order_id"}).to_parquet(tmp_path / "order_lines.parquet")
    shop.items.to_parquet(tmp_path / "catalog.parquet")
    (tmp_path / "shop.toml").write_text(read_code_blocks("docs/shop.md", "toml")[0])
    spark.sql(f"CREATE DATABASE shop LOCATION '{tmp_path / 'warehouse'}'")
    spark.createDataFrame(shop.log.drop(columns="order")).write.saveAsTable("shop.events")
    yield tmp_path
    spark.sql("DROP DATABASE shop CASCADE")


@pytest.fixture(scope="module")
def model_directory(films, tmp_path_factory):
    directory = tmp_path_factory.mktemp("docs") / "model"
    ItemKNN().fit_local(films[0]).save(directory)
    return directory


def test_main_commands_have_examples():
    command_names = {arguments[0] for arguments in read_commands()}
    assert command_names >= {"run", "train", "recommend", "similar", "evaluate", "report", "tune"}


@pytest.mark.slow
def test_documented_commands_succeed_in_order(cli, input_directory):
    for arguments in read_commands():
        exit_status, output = cli(*resolve_arguments(arguments, input_directory))
        assert exit_status == 0, (arguments, output)


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [("docs/als.md", "prediction"), ("docs/api.md", "ndcg"), ("docs/methods.md", "share")],
)
@pytest.mark.slow
def test_training_examples_print_results(spark, films, tmp_path, capsys, page, expected_output):
    run_python_examples(page, tmp_path / "model", spark=spark, ratings=spark.createDataFrame(films[0]))
    assert expected_output in capsys.readouterr().out


def test_readme_example_prints_recommendations(model_directory, capsys):
    run_python_examples("README.md", model_directory)
    assert "Recommendation(item=" in capsys.readouterr().out


def test_serving_example_runs(model_directory):
    run_python_examples("docs/serving.md", model_directory)


def test_custom_model_example_scores_by_square_root_of_popularity(films, tmp_path, monkeypatch):
    namespace = {"__name__": "example"}
    exec(read_code_blocks("docs/models.md")[0], namespace)
    monkeypatch.setitem(MODELS, "root-popularity", namespace["RootPopularity"])
    create_estimator("root-popularity", objective="ranking").fit_local(films[0]).save(tmp_path / "model")
    model = load_local(tmp_path / "model")
    popularity = to_sorted_pandas(model.popular(240)).set_index("item")["score"]
    recommendations = to_sorted_pandas(model.recommend(1))
    assert recommendations["score"].tolist() == pytest.approx(popularity[recommendations["item"]] ** 0.5)


def test_api_reference_names_every_export():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in recsys_spark.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("function_name", ["evaluate", "open_model"])
def test_api_reference_names_every_argument(function_name):
    reference = (ROOT / "docs/api.md").read_text()
    parameters = inspect.signature(getattr(recsys_spark, function_name)).parameters
    assert [name for name in parameters if not re.search(rf"[`*]{name}\b", reference)] == []


def test_link_targets_exist():
    assert [path for path, _ in read_links() if not path.exists()] == []


def test_link_anchors_exist():
    assert [(path.name, anchor) for path, anchor in read_links() if anchor and anchor not in read_anchors(path)] == []


def test_each_storefront_request_returns_items(tmp_path):
    shop = generate_shop(users=100)
    items = shop.items.assign(brand=shop.items["title"].str.split().str[0], price=shop.items.index * 5)
    recsys_spark.Auto().fit_local(shop.log, items).save(tmp_path / "model")
    client = TestClient(create_app(ModelReloader(str(tmp_path / "model"), Config.from_layers())))
    requests = re.findall(r"\| `(/\w+)` \| `(\{.*\})` \|", (ROOT / "docs/serving.md").read_text())
    assert len(requests) == 7
    for path, body in requests:
        assert len(client.post(path, json=json.loads(body)).raise_for_status().json()) >= 4
