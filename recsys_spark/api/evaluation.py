"""Comparing models offline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from recsys_spark.engine.memory_errors import translate_memory_errors
from recsys_spark.evaluation import evaluate as evaluation
from recsys_spark.evaluation.evaluate import Experiment
from recsys_spark.models.config import Config
from recsys_spark.models.registry import DEFAULT_MODEL
from recsys_spark.runtime import sessions
from recsys_spark.runtime.base import Source
from recsys_spark.runtime.local import LocalRuntime

if TYPE_CHECKING:
    import pandas as pd


def evaluate(
    ratings: Source,
    models: Sequence[str] = (DEFAULT_MODEL,),
    *,
    items: Source | None = None,
    split: str | None = None,
    folds: int | None = None,
    test: Source | None = None,
    candidates: Source | None = None,
    n: int = 10,
    cut: str | date | None = None,
    lists: Mapping[str, Source] | None = None,
    user_attributes: Source | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Compare models offline on a split of `ratings`. It uses the active Spark session, if there is one.

    Args:
        ratings: Explicit ratings or implicit feedback.
        models: The names of the models.
        items: The item table.
        split: `time`, `random`, `last`, `sessions`, `new-items` or `new-users`.
        folds: The number of cross-validation folds.
        test: A test table, which replaces `split`.
        candidates: Rank only these items, or these user-item pairs.
        n: The cutoff of the ranking metrics.
        cut: The start of the test period of a `time` or `sessions` split.
        lists: Recommendations from other systems, by name, which are scored too.
        user_attributes: The user table.
        **settings: Settings of the models and the inputs.

    Returns:
        One row per model, user group and metric, with the columns model, by, group, metric, value, low, high, users.

    Raises:
        InputError: An input or a setting is invalid.
    """
    config = Config.from_layers(settings)
    experiment = Experiment(
        config, ratings, items, split, folds, test, candidates, n, cut, lists or {}, user_attributes
    )
    spark = sessions.find_session(ratings)
    runtime = sessions.create_spark_runtime(spark) if spark else LocalRuntime()
    with translate_memory_errors():
        table = evaluation.evaluate(runtime, [models] if isinstance(models, str) else models, experiment).table
    runtime.release_cache()
    return table
