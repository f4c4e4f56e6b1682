"""The approximate neighbor search, and the cost of a very popular item."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import DATA, SPARSE, generate_clustered_ratings, generate_ratings
from benchmarks.measure import OUT, measure_cli, print_header, print_row, read_manifest
from recsys_spark.engine.slices import decode_block


def measure_graph() -> None:
    """graph search against exact search, for each user's 50 nearest by full cosine"""
    clustered = {f"{users:,} users in taste groups": generate_clustered_ratings(users) for users in (50_000, 200_000)}
    hot = {"a million users, 30% with one same item": generate_ratings(*SPARSE, 0.3)}
    _compare_graph_with_exact({"ml-1m/random": DATA / "ml-1m/random/train.parquet"} | clustered | hot)


def _compare_graph_with_exact(inputs: dict[str, Path]) -> None:
    print_header("Input", "Exact", "Graph", "Recall")
    for name, path in inputs.items():
        seconds, results = [], []
        for search_mode in ("exact", "graph"):
            measure_cli("train", "--ratings", path, "--model", "user-knn", objective="ranking", search=search_mode)
            seconds.append(read_manifest()["seconds"]["Fit user-knn for ranking"])
            results.append(_read_saved_neighbors())
        print_row(name, *(f"{value:.1f} s" for value in seconds), f"{np.isin(*results).mean():.3f}")


def _read_saved_neighbors() -> np.ndarray:
    blocks = [decode_block(content) for content in pd.read_parquet(OUT / "ranking/profiles")["block"]]
    return np.concatenate(
        [(block.repeat_per_entry(block.rows).astype(np.int64) << 32) + block.cols for block in blocks]
    )


def measure_hot_item() -> None:
    """the default `user-knn` on a million users, of whom 30% rated one same item"""
    print_header("Input", "`run`", "Memory")
    for name, hot in (("without the item", ()), ("with it", (0.3,))):
        print_row(name, *measure_cli("run", "--ratings", generate_ratings(*SPARSE, *hot), "--model", "user-knn").cells)


PARTS = [measure_graph, measure_hot_item]
