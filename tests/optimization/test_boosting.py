import lightgbm
import numpy as np
from numpy.testing import assert_allclose

from recsys_spark.kernels.trees import Forest
from recsys_spark.optimization.boosting import PARAMETERS, fit_boosted_trees
from recsys_spark.optimization.regression import fit_least_squares


def test_the_arrays_score_as_lightgbm_does_and_their_shares_add_up():
    random = np.random.default_rng(0)
    columns = random.integers(0, 50, (4, 5000)).astype(np.float32) / 7
    targets, start = (columns[0] * columns[1] > random.uniform(0, 40, 5000)).astype(float), np.zeros(5000)
    forest = Forest.from_text(fit_boosted_trees(list("abcd"), columns, targets, np.ones(5000), start, 20, 0).to_text())
    parameters = PARAMETERS | {"seed": 0}
    other = lightgbm.train(parameters, lightgbm.Dataset(columns.T, targets, init_score=start, params=parameters), 20)
    assert_allclose(forest.predict(columns), other.predict(columns.T, raw_score=True), atol=1e-5)
    shares = forest.compute_contributions(columns[:, :100])
    assert_allclose(shares.sum(0) + forest.base_score, forest.predict(columns)[:100], atol=1e-5)
    assert abs(shares[:2]).sum() > 5 * abs(shares[2:]).sum()


def test_dropping_weights_from_an_optimum_equals_fitting_without_them():
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 3)) @ (np.eye(3) + 0.5)
    targets = x @ [1.0, 2.0, 3.0]
    smaller = (
        fit_least_squares(x, targets, np.zeros(3))._replace(names="abc").drop_weights(np.array([False, True, False]))[0]
    )
    assert_allclose(smaller.weights, np.linalg.lstsq(x[:, ::2], targets, rcond=None)[0], rtol=0.01)
