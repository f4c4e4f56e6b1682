"""Confidence-weighted least squares for ranking, minimized by alternating steps on the users and the items.

    loss = ½ Σ (1 + c(u,i))·(p(u)·z(i) − t(u,i))² + ½ Σ λ(u)·|p(u)|² + ½ Σ λ(i)·|z(i)|²

The first sum is over all users and items; c and t are 0 without an interaction. The λ of a row is `penalty` times the
mean of its weights 1 + c. Each step is preconditioned by the Gram matrix of the other side, so few steps suffice, and
only items × factors sums leave a block.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from recsys_spark import run_log
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.factors import (
    compute_entry_dots,
    compute_row_dots,
    multiply_residuals,
    multiply_transposed_dense,
)
from recsys_spark.optimization.descent import log_step
from recsys_spark.optimization.ridge import multiply_gram
from recsys_spark.optimization.svd import compute_randomized_svd

MEAN_CONFIDENCE = 0.05  # over all users × items, which makes it independent of the density
POPULARITY_DISCOUNT = 0.3  # c is proportional to the item's count to the negative of this power
PENALTY_SCALE = 0.11
MIN_PENALTY = 1e-3  # keeps the system of a row positive definite
# Conjugate gradient iterations on a user's row: in a step, after the last step, and for a new history.
STEP_ITERATIONS, FINAL_ITERATIONS, FOLD_IN_ITERATIONS = 2, 3, 12


def estimate_penalty(user_count: int, item_count: int, pair_count: int) -> float:
    """Return a penalty that grows with the spectral norm of the noise in a matrix of that shape and density."""
    density = pair_count / (user_count * item_count)
    return float(PENALTY_SCALE * (user_count**0.5 + item_count**0.5) / density**0.25)


@dataclass(frozen=True)
class Confidences:
    """Converts interaction weights w to c = `scale`·|w|·count^−0.3 and t = √w, or 0 for a dislike."""

    item_counts: Array
    scale: float = 1.0

    def __call__(self, weights: Block) -> Block:
        """Return `weights` with the entry values `confidence`, c, and `weighted_target`, (1 + c)·t."""
        item_scales = (self.scale * np.maximum(self.item_counts, 1) ** -POPULARITY_DISCOUNT).astype(np.float32)
        values = weights.entry_values["value"]
        confidences = np.abs(values) * item_scales.take(weights.cols)
        return weights.with_entry_values(
            confidence=confidences, weighted_target=(1 + confidences) * np.sqrt(values.clip(0))
        )

    @classmethod
    def from_weights(cls, weights: Blocks[Block], item_counts: Array) -> Confidences:
        """Return the instance under which the mean of c is `MEAN_CONFIDENCE`."""
        unscaled = cls(item_counts)
        total = weights.reduce(lambda block: unscaled(block).entry_values["confidence"].sum(dtype=float))
        return cls(item_counts, MEAN_CONFIDENCE * weights.layout.row_count * len(item_counts) / float(total or 1))


@dataclass(frozen=True)
class UserSolver:
    """Fits rows of P to fixed `item_factors`, whose columns are orthogonal."""

    item_factors: Array
    eigenvalues: Array  # the diagonal of the Gram matrix of `item_factors`
    penalty: float

    @classmethod
    def from_item_factors(cls, item_factors: Array, penalty: float) -> UserSolver:
        return cls(item_factors, np.einsum("ij,ij->j", item_factors, item_factors), max(penalty, MIN_PENALTY))

    def solve_rows(
        self, examples: Block, start: Array | None = None, iteration_count: int = FOLD_IN_ITERATIONS
    ) -> Array:
        """Return the users' rows of P, by preconditioned conjugate gradients from `start`, by default zero."""
        confidences = examples.entry_values["confidence"]
        mean_weights = (1 + examples.sum_by_row(confidences) / len(self.item_factors)).astype(np.float32)[:, None]
        diagonal = self.eigenvalues + np.float32(self.penalty) * mean_weights
        # The preconditioner is the Hessian of a user whose confidence is the same for all items. Its scale cancels.
        preconditioner = 1 / (self.eigenvalues + np.float32(self.penalty))

        def compute_gradients(rows: Array, weighted_targets: Array | None = None) -> Array:
            gradients = multiply_residuals(examples, confidences, weighted_targets, rows, self.item_factors)
            gradients += diagonal * rows
            return gradients

        solution = np.zeros_like(diagonal) if start is None else start.copy()
        gradients = compute_gradients(solution, examples.entry_values["weighted_target"])
        direction = gradients * preconditioner
        squared_norms = compute_row_dots(gradients, direction)
        for remaining_count in reversed(range(iteration_count)):
            product = compute_gradients(direction)  # without targets, the product with the Hessian
            step_sizes = divide_or_zero(squared_norms, compute_row_dots(direction, product))[:, None]
            solution -= step_sizes * direction
            if remaining_count:
                gradients -= step_sizes * product
                preconditioned = gradients * preconditioner
                previous_norms, squared_norms = squared_norms, compute_row_dots(gradients, preconditioned)
                direction = preconditioned + divide_or_zero(squared_norms, previous_norms)[:, None] * direction
        return solution


def train_alternating(
    name: str, examples: Blocks[Block], item_factors: Array, penalty: float, step_count: int
) -> tuple[Blocks[Block], Array]:
    """Take `step_count` steps from `item_factors`. Return the users' rows `p` and `q`, and the item factors.

    q(v) = (PᵀP + λ)⁻¹·p(v), so that without confidences z(i) would be Σ q(v)·t(v,i).
    """
    item_count, penalty = len(item_factors), max(penalty, MIN_PENALTY)
    confidence_sums, loss_at_zero, pair_count = examples.reduce_unordered(partial(_sum_constants, item_count))
    item_penalties = (penalty * (1 + confidence_sums / examples.layout.row_count)).astype(np.float32)[:, None]
    previous: list[Blocks[Array]] = []
    losses = []  # the weighted squared error per interaction
    for step_index in range(step_count + 1):
        rotation = np.linalg.eigh((item_factors.T @ item_factors).astype(float))[1].astype(np.float32)
        item_factors = item_factors @ rotation
        solver, is_last = UserSolver.from_item_factors(item_factors, penalty), step_index == step_count
        user_factors, sums = examples.run_step(partial(_update_users, solver, rotation, is_last), *previous)
        previous, (user_gram, gradients, interaction_loss) = [user_factors], sums
        inverse_gram = np.linalg.inv(user_gram + penalty * np.eye(len(user_gram))).astype(np.float32)
        if not is_last:
            loss = loss_at_zero + interaction_loss + np.diag(user_gram) @ solver.eigenvalues
            losses.append(round(float(loss) / max(pair_count, 1), 6))
            log_step(name, step_index, losses[-1])
            gradients = gradients + item_factors @ user_gram + item_penalties * item_factors
            directions = gradients @ inverse_gram
            curvatures = examples.reduce_unordered(partial(_sum_curvatures, directions), user_factors)
            curvatures += compute_row_dots(directions, directions @ user_gram + item_penalties * directions)
            step_sizes = divide_or_zero(compute_row_dots(gradients, directions), curvatures)  # an exact line search
            item_factors = item_factors - step_sizes.astype(np.float32)[:, None] * directions
    run_log.record_fact("training", name, {"penalty": penalty, "final_loss": losses})
    profiles = examples.map(lambda block, p: Block.of_rows(block.rows, p=p, q=p @ inverse_gram), user_factors)
    return profiles.checkpoint(), item_factors


def initialize_item_factors(
    weights: Blocks[Block], item_counts: Array, factor_count: int, penalty: float, seed: int
) -> Array:
    """Return the leading right singular vectors of the degree-normalized `weights`, at the scale of `penalty`."""
    scales = (np.maximum(item_counts, 1)[:, None] ** -0.25).astype(np.float32)
    normalized = weights.map(lambda block: block.discount_by_length(0.25)).cache()
    vectors = (
        compute_randomized_svd(
            lambda basis: multiply_gram(normalized, basis * scales) * scales, len(scales), factor_count, seed, 2
        )[1]
        / scales
    )
    return vectors * np.float32(np.sqrt(3 * max(penalty, 1) / np.square(vectors).sum(0).mean()))


def _sum_constants(item_count: int, examples: Block) -> tuple[Array, float, int]:
    """Return Σ c for each item, Σ (1 + c)·t², and the number of interactions."""
    confidences, weighted_targets = examples.entry_values["confidence"], examples.entry_values["weighted_target"]
    loss_at_zero = float(np.sum(np.square(weighted_targets) / (1 + confidences), dtype=float))
    return examples.sum_by_column(item_count, confidences), loss_at_zero, len(confidences)


def _update_users(
    solver: UserSolver, rotation: Array, is_last: bool, examples: Block, previous: Array | None = None
) -> tuple[Array, tuple[Any, ...]]:
    """Return the block's rows of P, with their Gram matrix and the interactions' item gradients and loss.

    If `is_last`, the last two are None.
    """
    start = None if previous is None else previous @ rotation
    p = solver.solve_rows(examples, start, FINAL_ITERATIONS if is_last else STEP_ITERATIONS)
    if is_last:
        return p, (p.T @ p, None, None)
    scores, weighted_targets = (
        compute_entry_dots(examples, p, solver.item_factors),
        examples.entry_values["weighted_target"],
    )
    errors = scores * examples.entry_values["confidence"] - weighted_targets
    loss = float(scores @ errors) - float(scores @ weighted_targets)
    return p, (p.T @ p, multiply_transposed_dense(examples, errors, p, len(solver.item_factors)), loss)


def _sum_curvatures(directions: Array, examples: Block, p: Array) -> Array:
    """Return Σ c·(p·direction)² for each item."""
    products = compute_entry_dots(examples, p, directions)
    return examples.sum_by_column(len(directions), examples.entry_values["confidence"] * products * products)
