"""What a storefront asks of the default model: related items, filters and large stock files."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.inputs import DATA, WORK_DIRECTORY
from benchmarks.measure import print_header, print_row
from recsys_spark import Auto, open_model

FILTERS = {
    "two brands": {"brand": ["b1", "b2"]},
    "a price range": {"price": {"min": 20, "max": 100}},
    "category, brand and price": {"category": ["c3"], "brand": ["b1", "b2"], "price": {"min": 20, "max": 100}},
}


def measure_substitutes() -> None:
    """the ten substitutes of the last item of each test session of rees46/sessions"""
    split = DATA / "rees46/sessions"
    items = pd.read_parquet(DATA / "rees46/items.parquet")
    neighbors = Auto().fit_local(split / "train.parquet", items).batch.similar("items")
    history = pd.read_parquet(split / "history.parquet").sort_values("timestamp", kind="stable")
    lists = history.groupby("user").tail(1)[["user", "item"]].merge(neighbors)
    targets = pd.read_parquet(split / "test.parquet").rename(columns={"item": "neighbor"})
    categories = items.set_index("item")["category_id"]
    has_ten_peers = items.groupby("category_id")["item"].transform("size") > 10
    print_header("Hit rate", "Same category", "Empty lists in categories of over ten", "Similarities of 1")
    print_row(
        f"{len(lists.merge(targets)) / len(targets):.1%}",
        f"{(lists['item'].map(categories) == lists['neighbor'].map(categories)).mean():.1%}",
        (has_ten_peers & ~items["item"].isin(neighbors["item"])).sum(),
        (neighbors["similarity"] >= 1).sum(),
    )


def measure_complements() -> None:
    """each line of online-retail's invoices of the last 30 training days, with the other lines as targets"""
    log = pd.read_parquet(DATA / "online-retail/repeats/train.parquet").drop_duplicates()
    item_indices, item_ids = pd.factorize(log["item"])
    is_test = log["timestamp"] > log["timestamp"].max() - 30 * 86_400
    invoices = log.groupby(["user", "timestamp"]).ngroup()
    matrix = sparse.csr_matrix((np.ones(len(log)), (invoices, item_indices)))
    training, test = (matrix[np.unique(invoices[rows])] for rows in (~is_test, is_test))
    counts = (training.T @ training).toarray()
    cosines = counts / np.sqrt(np.outer(counts.diagonal(), counts.diagonal())).clip(1)
    np.fill_diagonal(cosines, -1)
    model = Auto().fit_local(log[~is_test], DATA / "online-retail/items.parquet")
    complements = model.batch.similar("items", relation="complements").set_index(["item", "rank"])["neighbor"]
    lists = {
        "`complements`": complements.map(item_ids.get_loc).unstack().loc[item_ids].to_numpy(),
        "Cosine of co-purchase counts": np.argsort(-cosines, axis=1)[:, :10],
    }
    test = test[test.getnnz(1) > 1]
    rows, queries = test.nonzero()
    print_header("Method", "Hit rate", "Precision")
    for name, neighbors in lists.items():
        is_hit = test.toarray()[rows[:, None], neighbors[queries]] > 0
        print_row(name, f"{is_hit.any(1).mean():.1%}", f"{is_hit.mean():.1%}")


def measure_filters() -> None:
    """the median latency of 200 requests to `auto`, on generated catalogs"""
    print_header("Items", "Request", "Unfiltered", *FILTERS)
    for item_count in (50_000, 500_000):
        model = open_model(_train_on_generated_store(item_count))
        calls = {
            "a stored user": lambda number, model=model, **settings: model.recommend(number, **settings),
            "a history": lambda number, model=model, **settings: model.recommend(history=[number, 7], **settings),
            "`similar`": lambda number, model=model, **settings: model.similar(number, **settings),
        }
        for name, call in calls.items():
            print_row(
                f"{item_count:,}", name, *_measure_latencies(call, [{}, *({"filters": f} for f in FILTERS.values())])
            )


def measure_stock() -> None:
    """the same on 500,000 items, with rule files of 3 million ids"""
    path = _train_on_generated_store(500_000)
    stock = pd.DataFrame({"item": np.arange(0, 6_000_000, 2), "boost": 1.5})
    stock.to_csv(stock_path := WORK_DIRECTORY / "stock.csv", index=False)
    print_header("Rules", "Time to open", "A stored user", "With a filter", "With a new item in `recent`")
    for purposes in ([], ["candidates"], ["exclude"], ["candidates", "boost"]):
        start_time = time.perf_counter()
        model = open_model(path, **dict.fromkeys(purposes, stock_path))
        model.recommend(0)
        seconds = time.perf_counter() - start_time
        variants = [{}, {"filters": FILTERS["two brands"]}, {"recent": [-1]}]
        print_row(", ".join(purposes) or "none", f"{seconds:.1f} s", *_measure_latencies(model.recommend, variants))


def _measure_latencies(call: Callable[..., object], variants: list[dict]) -> list[str]:
    """Time `call` with the keywords of each of `variants` in turn, so that a drift affects all alike."""
    seconds = np.empty((200, len(variants)))
    for number, variant_index in np.ndindex(seconds.shape):
        start_time = time.perf_counter()
        call(number, **variants[variant_index])
        seconds[number, variant_index] = time.perf_counter() - start_time
    return [f"{1000 * median:.1f} ms" for median in np.median(seconds, axis=0)]


def _train_on_generated_store(item_count: int) -> str:
    """Train on a million events of 100,000 users, each of whom browses one category. Return the model's path."""
    path = WORK_DIRECTORY / f"store-{item_count}"
    if not path.exists():
        random = np.random.default_rng(0)
        items = pd.DataFrame({"item": np.arange(item_count), "price": random.lognormal(4, 1, item_count).round(2)})
        items["category"] = "c" + (items["item"] % 200).astype(str)
        items["brand"] = [f"b{number}" for number in random.integers(0, 100, item_count)]
        users = random.integers(0, 100_000, 1_000_000)
        ranks = ((item_count // 200) ** random.random(len(users))).astype(int) - 1
        times = 1_700_000_000 + random.integers(0, 90, len(users)) // 30 * 864_000 + users * 8 + ranks % 600
        log = pd.DataFrame({"user": users, "item": 200 * ranks + users % 200, "timestamp": times})
        Auto().fit_local(log, items).save(path)
    return str(path)


PARTS = [measure_substitutes, measure_complements, measure_filters, measure_stock]
