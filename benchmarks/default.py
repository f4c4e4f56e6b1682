"""The default model: its speed beside the peers, and its memory."""

from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.inputs import DATA, DENSE, SPARSE, WORK_DIRECTORY, generate_ratings
from benchmarks.measure import measure_cli, measure_peer, measure_submit, print_header, print_row, read_manifest
from benchmarks.shapes import get_sample

NEAR_TARGET_MARGIN = 0.1  # A job that is this close to its target reports the median of three runs.
PEARSON = {"objective": "rating", "similarity": "pearson", "neighbors": 50, "search": "exact"}


class Job(NamedTuple):
    name: str
    interface: str
    ratings: Path
    settings: dict[str, Any]
    peer: str
    target_speedup: float
    command: str = "run"


def measure_speed() -> None:
    """end-to-end process time, compared with the peers"""
    _compare_with_peers(DATA / "ml-1m/random/train.parquet", generate_ratings(*DENSE))


def measure_generated() -> None:
    """the same on ratings that it generates itself"""
    _compare_with_peers(get_sample("dense", 1_000_000).ratings, get_sample("dense", 10_000_000).ratings)


def _compare_with_peers(small: Path, large: Path) -> None:
    ranking, rating, factorized = {"objective": "ranking"}, {"objective": "rating"}, {"model": "factorized-similarity"}
    neighbors = {"model": "user-knn", **PEARSON}
    jobs = [
        Job("`factorized-similarity` for ranking, 10M", "CLI", large, factorized | ranking, "implicit_als", 2),
        Job("50 nearest users, 10M", "CLI", large, neighbors, "similaripy_cosine", 3, "train"),
        Job("`auto`, 1M", "CLI", small, {}, "als", 4),
        Job("`auto` for ranking, 10M", "CLI", large, ranking, "als", 3),
        Job("`auto` for ranking, 10M", "spark-submit", large, ranking, "als", 2),
        Job("`factorized-similarity` for ratings, 10M", "spark-submit", large, factorized | rating, "als", 4),
        Job("50 nearest users, 1M", "spark-submit", small, neighbors, "self_join", 8, "train"),
    ]
    for settings in (factorized, neighbors, {}):  # Compiles the kernels, which happens once for each installation.
        measure_cli("run", "--ratings", small, **settings)
    measure_peer_once = cache(measure_peer)
    print_header("Job", "Interface", "Engine", "Time", "Memory", "Peer", "Its time", "Its memory", "Speedup")
    for job in jobs:
        measure = measure_cli if job.interface == "CLI" else partial(measure_submit, engine="spark")
        measure_job = partial(measure, job.command, "--ratings", job.ratings, **job.settings)
        cost, peer_cost = measure_job(), measure_peer_once(job.peer, job.ratings)
        if abs(peer_cost.seconds / cost.seconds / job.target_speedup - 1) < NEAR_TARGET_MARGIN:
            cost = sorted([cost, measure_job(), measure_job()], key=lambda cost: cost.seconds)[1]
        engine, speedup = read_manifest()["data"]["ratings"]["engine"], peer_cost.seconds / cost.seconds
        print_row(job.name, job.interface, engine, *cost.cells, job.peer, *peer_cost.cells, f"{speedup:.2f}")


def measure_memory() -> None:
    """`run` on edge-case inputs"""
    sparse, films, bot = get_sample("very-sparse", 200_000), DATA / "ml-latest-small", WORK_DIRECTORY / "bot.parquet"
    bots_rows = pd.DataFrame({"user": 0, "item": np.arange(200_000), "rating": 3.0})
    pd.concat([pd.read_parquet(sparse.ratings), bots_rows]).to_parquet(bot, index=False)
    inputs = {
        "ml-latest-small with its items": ["--ratings", films / "ratings.csv", "--items", films / "movies.csv"],
        "200,000 rows, 100,000 users, 50,000 items with text": ["--ratings", sparse.ratings, "--items", sparse.items],
        "The same rows without text, and one user with 200,000 items": ["--ratings", bot],
    }
    _print_cost_table(inputs)


def measure_million_users() -> None:
    """`run` on a million users, 500,000 items and 10M ratings"""
    _print_cost_table({"A million users": ["--ratings", generate_ratings(*SPARSE)]})


def _print_cost_table(inputs: dict[str, list]) -> None:
    print_header("Input", "Engine", "Time", "Memory", "Driver's Python")
    for name, flags in inputs.items():
        cost = measure_cli("run", *flags)
        print_row(name, read_manifest()["data"]["ratings"]["engine"], *cost.cells, f"{cost.driver:.1f} GB")


PARTS = [measure_speed, measure_generated, measure_memory, measure_million_users]
