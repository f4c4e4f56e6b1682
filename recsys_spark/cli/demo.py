"""The command `demo`: `run` on a synthetic dataset, with the recommendations printed as item titles."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from recsys_spark import ItemKNN
from recsys_spark.api.online import open_model
from recsys_spark.cli import commands
from recsys_spark.cli.jobs import create_runtime
from recsys_spark.cli.options import Options
from recsys_spark.engine import parquet
from recsys_spark.files import LocalPath
from recsys_spark.samples.films import films
from recsys_spark.samples.shop import generate_shop

USERS_SHOWN = 3
ROWS_SHOWN = 5
COLUMN_WIDTH = 50
SHOP_SETTINGS = {"seen": ["purchase"], "half_life": 14}
SALES_COLUMN_NAMES = {"order": "InvoiceNo", "item": "StockCode", "timestamp": "InvoiceDate", "user": "CustomerID"}


def execute_demo(options: Options) -> str:
    """Run the demo that `--shop` or `--films` selects, or by default the sales demo. Return the text to print."""
    if options.get("shop"):
        run_demo = _run_shop_demo
    elif options.get("films"):
        run_demo = _run_films_demo
    else:
        run_demo = _run_sales_demo
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        output_path = options.get("out", str(work_directory / "result"))
        return "\n".join(run_demo(options.with_flags(out=output_path), work_directory))


def _run_sales_demo(options: Options, work_directory: Path) -> Iterator[str]:
    """Train on a purchase log with typical invoice column names, and yield batch and online recommendations."""
    shop = generate_shop()
    titles = dict(zip(shop.items["item"], shop.items["title"], strict=True))
    purchases = shop.log[shop.log["event"] == "purchase"]
    sales = purchases[list(SALES_COLUMN_NAMES)].rename(columns=SALES_COLUMN_NAMES).assign(Quantity=1)
    recommendations = _train_and_recommend(options, work_directory, sales, shop.items)["recommendations"]
    for user in purchases["user"].value_counts().index[:USERS_SHOWN]:
        recent_titles = _select_user_items(purchases, user).tail(ROWS_SHOWN).map(titles)
        recommended_titles = _select_user_items(recommendations, user).map(titles)
        yield from _format_columns(
            f"Customer {user} last bought", recent_titles, "and is recommended", recommended_titles
        )

    output_directory = LocalPath(options.get("out"))
    if output_directory.is_directory():
        viewed_item = next(iter(shop.bundles))
        online_recommendations = open_model(output_directory.text).recommend(history=[viewed_item])
        online_titles = [titles[recommendation.item] for recommendation in online_recommendations]
        yield from _format_columns(
            "A visitor who has just looked at", [titles[viewed_item]], "gets from open_model", online_titles
        )


def _run_films_demo(options: Options, work_directory: Path) -> Iterator[str]:
    """Train on explicit ratings, and yield some users' top-rated films beside their recommendations."""
    ratings, items = films()
    titles = dict(zip(items["item"], items["title"] + " (" + items["genre"] + ")", strict=True))
    recommendations = _train_and_recommend(options, work_directory, ratings, items)["recommendations"]
    for user in range(1, USERS_SHOWN + 1):
        top_ratings = ratings[ratings["user"] == user].nlargest(ROWS_SHOWN, "rating")
        rated_titles = [f"{row.rating:.0f}/5 {titles[row.item]}" for row in top_ratings.itertuples()]
        recommended_titles = _select_user_items(recommendations, user).map(titles)
        yield from _format_columns(f"User {user} liked", rated_titles, "and is recommended", recommended_titles)


def _run_shop_demo(options: Options, work_directory: Path) -> Iterator[str]:
    """Train on implicit feedback, and yield recommendations for a home page, a product page and a basket."""
    shop = generate_shop()
    interactions = shop.log
    titles = dict(zip(shop.items["item"], shop.items["title"], strict=True))
    shop_options = replace(options, config=options.config.with_defaults(SHOP_SETTINGS))
    tables = _train_and_recommend(shop_options, work_directory, interactions, shop.items)

    recent_interactions = interactions[interactions["user"] == 1].tail(ROWS_SHOWN)
    recent_labels = recent_interactions["event"] + ": " + recent_interactions["item"].map(titles)
    recommended_titles = _select_user_items(tables["recommendations"], 1).map(titles)
    yield from _format_columns("Home page. User 1 last did", recent_labels, "and is shown", recommended_titles)
    popular_titles = tables["popular"]["item"].map(titles)
    yield from _format_columns("Home page of a visitor without an id", [], "shows", popular_titles)

    basket_model = ItemKNN(user_column="order").fit_local(interactions[interactions["event"] == "purchase"])
    first_item, *_, last_item = shop.bundles
    neighbor_titles = [titles[neighbor.item] for neighbor in basket_model.similar(first_item)]
    yield from _format_columns("Product page of", [titles[first_item]], "Bought together", neighbor_titles)

    basket = [first_item, last_item]
    add_on_titles = [titles[add_on.item] for add_on in basket_model.recommend(history=basket)]
    yield from _format_columns("A basket holds", [titles[item] for item in basket], "Add to it", add_on_titles)


def _train_and_recommend(
    options: Options, work_directory: Path, ratings: pd.DataFrame, items: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Execute `run` on `ratings` and `items`, and return its tables `recommendations` and `popular`, sorted by rank."""
    ratings_path = str(work_directory / "ratings.csv")
    items_path = str(work_directory / "items.csv")
    ratings.to_csv(ratings_path, index=False)
    items.to_csv(items_path, index=False)
    commands.execute_run(options.with_flags(ratings=ratings_path, items=items_path))
    output_directory = create_runtime(options).open_path(options.get("out"))
    return {
        name: parquet.read_table(output_directory / name).to_pandas().sort_values("rank")
        for name in ("recommendations", "popular")
    }


def _select_user_items(table: pd.DataFrame, user: int) -> pd.Series:
    return table[table["user"] == user]["item"]


def _format_columns(
    left_header: str, left_cells: Iterable[str], right_header: str, ranked_titles: Iterable[str]
) -> Iterator[str]:
    """Yield the lines of a two-column table, whose right column numbers the first `ROWS_SHOWN` of `ranked_titles`."""
    yield f"\n{left_header:{COLUMN_WIDTH}}  {right_header}"
    right_cells = [f"{rank}. {title}" for rank, title in enumerate(list(ranked_titles)[:ROWS_SHOWN], 1)]
    for left_cell, right_cell in zip_longest(left_cells, right_cells, fillvalue=""):
        yield f"  {left_cell:{COLUMN_WIDTH}}  {right_cell}"
