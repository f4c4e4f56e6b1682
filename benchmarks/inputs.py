"""Where the inputs are. RECSYS_DATA names the directory of real data, with score.py and synthetic.py beside it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

DATA = Path(os.environ.get("RECSYS_DATA", "RECSYS_DATA is not set")).resolve()
WORK_DIRECTORY = Path(tempfile.gettempdir(), "recsys-spark-benchmarks")
WORK_DIRECTORY.mkdir(exist_ok=True)

DENSE = (70_000, 10_000, 10_000_000)  # users, items, ratings
SPARSE = (1_000_000, 500_000, 10_000_000)


def generate_ratings(users: int, items: int, ratings: int, *hot: float) -> Path:
    path = WORK_DIRECTORY / f"{'-'.join(map(str, (users, items, ratings, *hot)))}.parquet"
    if not path.exists():
        _run_script("synthetic.py", users, items, ratings, path, *hot)
    return path


def generate_clustered_ratings(users: int) -> Path:
    """Groups of 500 users who each draw 25 times from the group's own 150 items; nearly all rate the same 3 hits."""
    path = WORK_DIRECTORY / f"taste-groups-{users}.parquet"
    if not path.exists():
        random, user = np.random.default_rng(0), np.arange(users)
        group_items = random.integers(3, users // 5, (users // 500 + 1, 150))
        user_items = group_items[
            random.permutation(user)[:, None] // 500, (150 * random.random((users, 25)) ** 1.5).astype(int)
        ]
        items = np.hstack([user_items, np.tile([0, 1, 2], (users, 1))])
        rows = pd.DataFrame(
            {"user": user.repeat(28), "item": items.ravel(), "rating": random.integers(1, 6, items.size)}
        )
        rows.sample(frac=0.9, random_state=0).drop_duplicates(["user", "item"]).to_parquet(
            path, index=False, row_group_size=250_000
        )
    return path


def generate_documents(count: int) -> tuple[Path, Path]:
    """Items of 60 long-tailed words, and 5,000 users with 20 items each."""
    ratings, items = WORK_DIRECTORY / f"readers-{count}.parquet", WORK_DIRECTORY / f"documents-{count}.parquet"
    if not items.exists():
        random = np.random.default_rng(0)
        words = pa.array([f"w{number}" for number in range(200_000)])
        sampled_words = words.take((len(words) ** random.random(count * 60)).astype(int) - 1)
        texts = pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * 60, sampled_words), " ")
        pd.DataFrame({"user": np.arange(5000).repeat(20), "item": random.integers(0, count, 100_000)}).to_parquet(
            ratings
        )
        pq.write_table(pa.table({"item": np.arange(count), "text": texts}), items, row_group_size=25_000)
    return ratings, items


def run_score_script(measure: str, split: str, table: Path) -> str:
    return _run_script("score.py", measure, DATA / split, table)


def _run_script(name: str, *arguments: object) -> str:
    command = [sys.executable, DATA.parent / name, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
