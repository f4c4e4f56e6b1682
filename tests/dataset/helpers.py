"""Builders of in-memory datasets, which need no Spark session."""

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.preparation import build_dataset
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.settings import Settings

START_TIME = 19_000 * DAY


def to_timestamps(days):
    return START_TIME + np.asarray(days, float) * DAY


def make_rows(columns):
    """Return `Rows` from a mapping of role to values. Scalars are broadcast."""
    frame = pd.DataFrame(columns)
    return Rows.from_columns("log", {role: pa.array(frame[role]) for role in frame})


def make_dataset(columns, user_table=None, budget=2**26, **settings):
    partitioning = Partitioning.from_settings(MemoryEngine(), budget, [])
    return build_dataset(Settings(**settings), partitioning, make_rows(columns), None, user_table)


def generate_log(user_count=80, item_count=40, row_count=3000, day_count=100):
    """Return seeded random interactions with distinct timestamps. Pairs repeat."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": random.integers(user_count, size=row_count),
            "item": random.integers(item_count, size=row_count),
            "timestamp": to_timestamps(random.uniform(0, day_count, row_count)),
        }
    )


def to_frame(block):
    """Return the entries of `block`, with the row index as `user` and the column index as `item`."""
    return pd.DataFrame({"user": block.repeat_per_entry(block.rows), "item": block.cols, **block.entry_values})


def collect_pairs(blocks):
    entries = to_frame(blocks.collect())
    return set(zip(entries["user"], entries["item"], strict=True))


def collect_values(blocks, name):
    return blocks.collect().entry_values[name].tolist()
