"""The MLlib ALS baseline."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import evaluate
from tests.evaluation.helpers import get_overall_metrics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_fold_metrics(spark, films):
    return evaluate(films[0], ["mllib-als"], folds=2, objective="rating")


def test_every_user_is_scored_in_both_folds(two_fold_metrics):
    assert two_fold_metrics.query("by == 'all' and metric == 'rmse'")["users"].tolist() == [600, 600]


def test_explicit_als_predicts_ratings(two_fold_metrics):
    assert 0.5 < get_overall_metrics(two_fold_metrics, "mllib-als")["rmse"] < 1.2


def test_implicit_als_selects_a_high_alpha_on_sparse_data(spark, caplog):
    rng = np.random.default_rng(0)
    clusters = rng.zipf(1.3, 2000).clip(max=10**4).repeat(6) % 150  # many clusters, of very unequal size
    log = pd.DataFrame({"user": np.arange(2000).repeat(6), "item": clusters * 12 + rng.integers(0, 12, len(clusters))})
    with caplog.at_level("INFO", "recsys_spark"):
        metrics = evaluate(log, ["mllib-als"])
    assert "alpha=" in caplog.text
    assert "alpha=1\n" not in caplog.text
    assert get_overall_metrics(metrics, "mllib-als")["ndcg"] > 0.1
