"""Losses against dense NumPy, and their gradients against finite differences of those dense losses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recsys_spark.optimization import factor_loss, matrix_loss
from recsys_spark.optimization.optimizers import State, Step
from tests.helpers import compute_finite_differences, generate_sparse_matrix, to_block

X = generate_sparse_matrix(0, 7, 6, 0.6)
RATED, VALUES = ~np.isnan(X), np.nan_to_num(X)
BATCH = np.array([2, 0, 2, 2, 0, 2], np.float32)
RANDOM = np.random.default_rng(1)
OFF_DIAGONAL = 1 - np.eye(7)


def compute_dense_loss(kind, h):
    h = h * OFF_DIAGONAL
    if kind == "ranking":
        return (BATCH * (h @ VALUES - VALUES) ** 2).sum() / 2
    divisor = np.sqrt(RATED.sum(0) - 1 + 5) if kind == "count" else abs(h) @ RATED + 1
    return (BATCH * RATED * (h @ VALUES / divisor - VALUES) ** 2).sum() / 2


@pytest.mark.parametrize(
    ("kind", "loss_class"),
    [("count", factor_loss.FactorLoss), ("absolute", factor_loss.AbsoluteLoss), ("ranking", factor_loss.RankingLoss)],
)
def test_factorized_gradients_equal_finite_differences(kind, loss_class):
    p, q = RANDOM.random((2, 7, 3)).astype(np.float32)
    loss = loss_class(RATED.sum(0).astype(np.float32), np.zeros((6, 3)), 1.0)
    examples, params = factor_loss.Examples(to_block(X), to_block(X).take_first_entries(0)), {"p": p, "q": q}
    summaries = loss.compute_summaries(examples, params)
    result = loss.prepare_step(summaries, BATCH).evaluate(examples, params, summaries, BATCH)
    assert result.loss == pytest.approx(compute_dense_loss(kind, p @ q.T), rel=1e-4)
    assert_allclose(
        result.gradients["p"], compute_finite_differences(lambda p: compute_dense_loss(kind, p @ q.T), p), atol=1e-3
    )
    matrix = (
        result.gradients["q"]
        + loss.compute_deferred_gradients(
            examples,
            loss.assemble_context_gradients(result.context_gradients, loss.compute_summaries(examples, params), BATCH),
        )["q"]
    )
    assert_allclose(matrix, compute_finite_differences(lambda q: compute_dense_loss(kind, p @ q.T), q), atol=1e-3)


@pytest.mark.parametrize("kind", ["absolute", "ranking"])
def test_matrix_gradients_equal_finite_differences(kind):
    h = RANDOM.normal(size=(7, 7))
    neighbors = to_block(np.where(OFF_DIAGONAL, h, np.nan))
    examples = matrix_loss.NeighborExamples(to_block(X), to_block(X).take_first_entries(0), neighbors, to_block(X))
    result = matrix_loss.MatrixLoss(6, kind == "ranking", 1.0).evaluate(
        examples, {"h": neighbors.entry_values["value"]}, (), BATCH
    )
    assert result.loss == pytest.approx(compute_dense_loss(kind, h), rel=1e-4)
    assert_allclose(
        result.gradients["h"],
        compute_finite_differences(lambda h: compute_dense_loss(kind, h), h)[OFF_DIAGONAL > 0],
        atol=1e-3,
    )


def test_the_sign_step_equals_a_worked_example():
    # Neighbors with h = 0.5 and 0.25 gave 4 and 1, so r̂ = 3 for a true 5. The first is above r̂ and gains η, the
    # second is below and loses it, and both lose η·γ·h. The third did not rate the item.
    nan = np.nan
    left, others = to_block(np.array([[5.0, nan]])), to_block(np.array([[5, nan], [4, nan], [1, 2], [nan, 3]]))
    neighbors = to_block(np.array([[nan, 0.5, 0.25, 0.7]]))
    examples, step = (
        matrix_loss.NeighborExamples(left, left.take_first_entries(0), neighbors, others),
        Step("sign", 0.1, 0.2, np.ones(2, "f4")),
    )
    state, _ = matrix_loss.MatrixLoss(2, False, 0.0).apply_step(
        examples, State({"h": neighbors.entry_values["value"]}), (), (), step
    )
    assert_allclose(state.params["h"], [0.5 + 0.1 - 0.01, 0.25 - 0.1 - 0.005, 0.7], rtol=1e-6)


def test_adam_equals_its_formula():
    state, mean, square, expected = State({"x": np.ones(1, "f4")}), 0, 0, 1.0
    for count, gradient in enumerate([3.0, -1.0, 0.5], 1):
        state = state.apply_gradients({"x": np.array([gradient], "f4")}, Step("adam", 0.1, 0.0, BATCH), {})
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        expected -= 0.1 * mean / (1 - 0.8**count) / np.sqrt(square / (1 - 0.95**count))
    assert state.params["x"][0] == pytest.approx(expected, abs=1e-4)
