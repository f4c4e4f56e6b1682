"""Shared test helpers."""

import time

import numpy as np
import pandas as pd

from recsys_spark.api.batch import PandasModel
from recsys_spark.api.estimator import Estimator
from recsys_spark.kernels.block import Block
from recsys_spark.models.config import Config
from recsys_spark.runtime.local import LocalRuntime


def create_estimator(name, **settings):
    """Return an estimator for any registered model, including one that has no public class."""
    return type("RegisteredEstimator", (Estimator,), {"name": name})(**settings)


def load_local(path, **settings):
    """Open a saved model for batch calls that return pandas DataFrames, without Spark."""
    return PandasModel.open(LocalRuntime(), path, Config.from_layers(settings))


def fit_on_engine(estimator, *inputs):
    """Return a model with the batch methods. Only `engine=spark` uses Spark."""
    is_spark = estimator.config.get_shared_settings().engine == "spark"
    return estimator.fit(*inputs) if is_spark else estimator.fit_local(*inputs).batch


def to_sorted_pandas(frame):
    """Return a Spark or pandas DataFrame in pandas, sorted by its ids and ranks."""
    rows = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame.collect(), columns=frame.columns)
    keys = [name for name in ("user", "rank", "item") if name in rows]
    return rows.sort_values(keys, ignore_index=True)


def to_lists_by_user(frame, column="item"):
    rows = to_sorted_pandas(frame)
    return rows.groupby(rows.columns[0])[column].apply(list).to_dict()


def to_block(matrix):
    """Return the entries of the dense `matrix` that are not NaN."""
    row_indices, cols = np.nonzero(~np.isnan(matrix))
    return Block.from_entries(
        np.arange(len(matrix)), row_indices, cols, value=matrix[row_indices, cols].astype(np.float32)
    )


def to_matrix(block, width):
    matrix = np.full((len(block), width), np.nan)
    matrix[block.entry_row_indices, block.cols] = block.entry_values["value"]
    return matrix


def generate_sparse_matrix(seed, rows, cols, density):
    random = np.random.default_rng(seed)
    return np.where(random.random((rows, cols)) < density, random.normal(size=(rows, cols)), np.nan)


def to_ratings(matrix):
    users, items = np.nonzero(~np.isnan(matrix))
    return pd.DataFrame({"user": users, "item": items, "rating": matrix[users, items]})


def make_all_pairs(users, items):
    return pd.MultiIndex.from_product([users, items], names=["user", "item"]).to_frame(index=False)


def select_best_columns(scores, k):
    """Return the columns of the `k` highest scores. Ties go to the lower column, and NaN is skipped."""
    order = np.argsort(-scores, kind="stable")
    return order[~np.isnan(scores[order])][:k].tolist()


def compute_finite_differences(function, point, step=1e-5):
    point, gradient = point.astype(float), np.zeros(point.shape)
    for position in np.ndindex(point.shape):
        perturbation = np.zeros(point.shape)
        perturbation[position] = step
        gradient[position] = (function(point + perturbation) - function(point - perturbation)) / (2 * step)
    return gradient


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
