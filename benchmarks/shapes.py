"""Generated ratings in edge-case shapes, each with item text, some pairs to predict, and one user."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.inputs import WORK_DIRECTORY

# The ratings for each user, and for each item.
SHAPES = {
    "dense": (100, 200),
    "log": (20, 100),  # with times, and with vectors of the items; it is run with repeats allowed
    "sparse": (4, 8),
    "very-sparse": (2, 4),
    "text-ids": (20, 40),
    "wide": (500, 2),  # many more items than users
    "hot-item": (10, 20),  # everyone rated one item
    "hot-user": (10, 20),  # one user rated everything
}
TASTES, WORDS_A_TEXT = 20, 20


@dataclass(frozen=True)
class Sample:
    ratings: Path
    items: Path
    pairs: Path
    user: str
    item: str
    settings: dict[str, list]


def get_sample(shape: str, size: int) -> Sample:
    directory = WORK_DIRECTORY / f"{shape}-{size}"
    if not directory.exists():
        ratings, items = _generate_tables(shape, size)
        directory.mkdir()
        ratings.to_parquet(directory / "ratings", index=False, row_group_size=250_000)
        items.to_parquet(directory / "items", index=False, row_group_size=25_000)
        pairs = ratings.sample(frac=0.1, random_state=0)
        pairs.assign(item=np.roll(pairs["item"], 1))[["user", "item"]].to_parquet(directory / "pairs", index=False)
    user, item = map(str, pd.read_parquet(directory / "pairs").iloc[0])
    settings = {"seen": []} if shape == "log" else {}
    return Sample(directory / "ratings", directory / "items", directory / "pairs", user, item, settings)


def _generate_tables(shape: str, size: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Popularity has a long tail. A user mostly rates the items of one taste, whose texts share words."""
    random, (users, items) = np.random.default_rng(size), (size // entry for entry in SHAPES[shape])
    user, item = random.integers(0, users, size), (items * random.random(size) ** 2).astype(int)
    item = np.where(random.random(size) < 0.6, np.minimum(item - item % TASTES + user % TASTES, items - 1), item)
    if shape == "hot-item":
        user, item = np.append(user, np.arange(users)), np.append(item, np.zeros(users, int))
    if shape == "hot-user":
        user, item = np.append(user, np.zeros(items, int)), np.append(item, np.arange(items))
    stars = np.clip(random.normal(2.8 + (user % TASTES == item % TASTES), 0.9).round(), 1, 5)
    ratings = pd.DataFrame({"user": user, "item": item, "rating": stars}).drop_duplicates(["user", "item"])
    words = (5000 ** random.random((items, WORDS_A_TEXT))).astype(int) * TASTES + np.arange(items)[:, None] % TASTES
    texts = pd.DataFrame({"item": np.arange(items), "text": [" ".join(f"w{word}" for word in row) for row in words]})
    if shape == "log":
        ratings["timestamp"] = 1_700_000_000 + random.integers(0, 365 * 86_400, len(ratings))
        texts["vector"] = list(np.eye(TASTES)[np.arange(items) % TASTES] + random.normal(0, 0.3, (items, TASTES)))
    if shape == "text-ids":
        names = np.array([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(max(users, items))])
        ratings["user"], ratings["item"], texts["item"] = names[ratings["user"]], names[ratings["item"]], names[:items]
    return ratings, texts
