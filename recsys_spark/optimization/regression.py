"""Small regressions on the driver, with L2 regularization towards prior weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Block, divide_or_zero

PRIOR_STRENGTH = 2.0  # in pseudo-observations
NEWTON_STEPS = 15
TOLERANCE = 1e-4  # the relative decrease of the loss that counts as convergence


class Optimum(NamedTuple):
    weights: Array
    curvature: Array  # of the loss
    gain: float  # how much lower the loss is than with no weights at all
    names: Sequence[Any] = ()

    def drop_weights(self, dropped: Array) -> tuple[Optimum, float]:
        """Return the optimum with the `dropped` weights fixed at 0, and the quadratic estimate of the loss increase."""
        covariance, kept = np.linalg.inv(self.curvature), ~dropped
        shrinkage = np.linalg.solve(covariance[np.ix_(dropped, dropped)], self.weights[dropped])
        weights = (self.weights - covariance[:, dropped] @ shrinkage)[kept]
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        return Optimum(weights, self.curvature[np.ix_(kept, kept)], self.gain, names), float(
            self.weights[dropped] @ shrinkage / 2
        )


def fit_least_squares(x: Array, targets: Array, prior: Array) -> Optimum:
    x = x.astype(float)
    shrinkage = 20 * PRIOR_STRENGTH * float(np.square(x).mean()) + 1e-9 if len(x) else 1.0
    curvature = x.T @ x + shrinkage * np.eye(len(prior))
    weights = prior + np.linalg.solve(curvature, x.T @ (targets - x @ prior))
    return Optimum(weights, curvature, float(targets @ targets - np.square(targets - x @ weights).sum()) / 2)


def fit_softmax_regression(
    lists: Block, x: Array, fixed: Array, prior: Array, start: Array, constraints: Array | None = None
) -> Optimum:
    """Fit a listwise softmax to the `target` values of `lists`, subject to `constraints @ weights >= 0`.

    `x` is [entries, features], and `fixed` [entries] is added to the logits.
    """
    weighted_targets = (lists.entry_values["target"] * lists.repeat_per_entry(compute_list_weights(lists))).astype(
        np.float32
    )
    totals = lists.sum_by_row(weighted_targets)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        log_probabilities = log_softmax(lists, x @ weights.astype(np.float32) + fixed)
        return -float(np.sum(weighted_targets * log_probabilities, dtype=float)), np.exp(log_probabilities)

    def compute_derivatives(probabilities: Array) -> tuple[Array, Array]:
        expected = probabilities * lists.repeat_per_entry(totals.astype(np.float32))
        weighted = x * expected[:, None]
        means = divide_or_zero(np.array([lists.sum_by_row(column) for column in weighted.T]), np.sqrt(totals))
        return x.T @ (expected - weighted_targets), (x.T @ weighted).astype(float) - means @ means.T

    weights, curvature, loss = _minimize_by_newton(compute_loss, compute_derivatives, prior, start, constraints)
    return Optimum(weights, curvature, float(totals @ np.log(np.maximum(lists.lengths, 1))) - loss)


def compute_list_weights(lists: Block) -> Array:
    """Return 1 / √(target count) for each of `lists`, which limits the influence of heavy users."""
    return 1 / np.sqrt(np.maximum(lists.sum_by_row(lists.entry_values["target"]), 1))


def log_softmax(lists: Block, logits: Array) -> Array:
    logits = logits - lists.repeat_per_entry(lists.compute_row_maxima(logits))
    return logits - lists.repeat_per_entry(np.log(np.maximum(lists.sum_by_row(np.exp(logits)), 1), dtype=np.float32))


def compute_log_likelihoods(lists: Block, logits: Array) -> Array:
    """Return each list's weighted log-likelihood of its `target` values, under the softmax of `logits`."""
    return lists.sum_by_row(lists.entry_values["target"] * log_softmax(lists, logits)) * compute_list_weights(lists)


def fit_logistic_regression(x: Array, targets: Array, counts: Array, prior: Array) -> Array:
    """Return the weights of a logistic regression of `targets` in [0, 1] on `x`, with the sample weights `counts`."""

    def compute_loss(weights: Array) -> tuple[float, Array]:
        logits = x @ weights
        return float(counts @ (np.logaddexp(0, logits) - targets * logits)), sigmoid(logits)

    def compute_derivatives(probabilities: Array) -> tuple[Array, Array]:
        return x.T @ (counts * (probabilities - targets)), x.T @ (
            x * (counts * probabilities * (1 - probabilities))[:, None]
        )

    return _minimize_by_newton(compute_loss, compute_derivatives, prior, prior)[0]


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _minimize_by_newton(
    compute_loss: Callable[[Array], tuple[float, Array]],
    compute_derivatives: Callable[[Array], tuple[Array, Array]],
    prior: Array,
    weights: Array,
    constraints: Array | None = None,
) -> tuple[Array, Array, float]:
    """Return the optimal weights, the Hessian and the loss.

    `compute_loss` returns the loss, and the probabilities that `compute_derivatives` takes.
    """

    def compute_penalized_loss(weights: Array) -> tuple[float, Array]:
        loss, probabilities = compute_loss(weights)
        return loss + PRIOR_STRENGTH * float(np.square(weights - prior).sum()) / 2, probabilities

    loss, probabilities = compute_penalized_loss(weights)
    for _ in range(NEWTON_STEPS):
        gradient, curvature = compute_derivatives(probabilities)
        curvature = curvature + PRIOR_STRENGTH * np.eye(len(prior))
        step, previous_loss = np.linalg.solve(curvature, gradient + PRIOR_STRENGTH * (weights - prior)), loss
        if constraints is not None and len(constraints):
            step = weights - _project_onto_constraints(weights - step, curvature, constraints)
        for size in 0.5 ** np.arange(10):
            if (trial := compute_penalized_loss(weights - size * step))[0] < loss:
                weights, (loss, probabilities) = weights - size * step, trial
                break
        if previous_loss - loss <= TOLERANCE * loss:
            break
    return weights, curvature, loss


def _project_onto_constraints(weights: Array, hessian: Array, constraints: Array) -> Array:
    """Return the point with `constraints @ point >= 0` that is nearest to `weights` in the metric of `hessian`."""
    from scipy.optimize import nnls

    lower = np.linalg.cholesky(hessian)
    multipliers = nnls(np.linalg.solve(lower, constraints.T), -lower.T @ weights, maxiter=100 * len(constraints))[0]
    return weights + np.linalg.solve(hessian, constraints.T @ multipliers)
