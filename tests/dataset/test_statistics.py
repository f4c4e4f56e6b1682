import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.dataset.centering import Centering
from tests.dataset.helpers import make_dataset
from tests.helpers import to_ratings

DAMPING = 5


@pytest.fixture(scope="module")
def matrix():
    random = np.random.default_rng(0)
    return np.where(random.random((60, 20)) < 0.4, random.integers(1, 6, (60, 20)), np.nan)


@pytest.fixture(scope="module", params=[2**26, 8000], ids=["one block", "several blocks"])
def data(request, matrix):
    return make_dataset(to_ratings(matrix), budget=request.param)


def compute_damped_means(residuals, axis):
    return np.nansum(residuals, axis, keepdims=True) / (np.isfinite(residuals).sum(axis, keepdims=True) + DAMPING)


def compute_dense_baseline(matrix):
    residuals = matrix - np.nanmean(matrix)
    item_biases = compute_damped_means(residuals, 0)
    for _ in range(3):
        item_biases = compute_damped_means(residuals - compute_damped_means(residuals - item_biases, 1), 0)
    return np.nanmean(matrix) + compute_damped_means(residuals - item_biases, 1) + item_biases


def test_counts_match_the_dense_matrix(data, matrix):
    assert_array_equal(data.stats.user_counts, np.isfinite(matrix).sum(1))
    assert_array_equal(data.stats.item_counts, np.isfinite(matrix).sum(0))


def test_counts_are_of_pairs_and_not_of_rows():
    stats = make_dataset({"user": [1] * 100 + [2], "item": 7}).stats
    assert stats.user_counts.tolist() == [1, 1]
    assert stats.item_counts.tolist() == [2]


def test_means_match_the_dense_matrix(data, matrix):
    assert data.stats.mean == pytest.approx(np.nanmean(matrix))
    assert_allclose(data.stats.item_means, np.nanmean(matrix, 0), rtol=1e-6)


def test_popularity_is_the_summed_weight(data, matrix):
    assert_allclose(data.stats.popularity, np.nansum((matrix / 5) ** 2, 0), rtol=1e-6)


def test_baseline_matches_alternating_damped_means(data, matrix):
    histories = data.histories.collect()
    expected = compute_dense_baseline(matrix)[np.isfinite(matrix)]
    assert_allclose(data.stats.baseline.predict(histories, histories), expected, rtol=1e-5)


@pytest.mark.parametrize("center", ["nothing", "users", "items", "baseline"])
def test_centering_subtracts_its_offsets(data, matrix, center):
    offsets = {
        "nothing": 0,
        "users": np.nanmean(matrix, 1, keepdims=True),
        "items": np.nanmean(matrix, 0),
        "baseline": compute_dense_baseline(matrix),
    }
    centered = Centering.from_dataset(data, center)(data.histories.collect())
    assert_allclose(centered.entry_values["value"], (matrix - offsets[center])[np.isfinite(matrix)], atol=1e-5)


def test_padded_item_has_the_global_mean_and_no_bias(data):
    stats = data.stats.pad_items(21)
    assert stats.item_means[20] == stats.mean
    assert stats.item_biases[20] == 0
