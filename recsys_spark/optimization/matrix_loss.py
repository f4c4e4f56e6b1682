"""The losses of a sparse H, whose rows are independent.

rating     ê(u,i) = Σ h·e(v,i) / (Σ|h| + damping), over u's neighbors v who rated i, for the items that u rated
ranking    ŵ(u,i) = Σ h·w(v,i), for all items: an unrated one has w = 0
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array, Block, Csr
from recsys_spark.kernels.jit import compile_inline, compile_kernel
from recsys_spark.optimization.loss import Loss, LossAndGradients, Sums
from recsys_spark.optimization.optimizers import Params, State, Step


class NeighborExamples(NamedTuple):
    training: Block
    held_out: Block
    neighbors: Block  # with their kNN similarity
    others: Block  # the neighbors' histories

    @property
    def arrays(self) -> tuple[Csr, Csr, Array, Array, Csr]:
        neighbor_indices = self.others.find_rows(self.neighbors.cols)
        return (
            self.training.to_csr(),
            self.held_out.to_csr(),
            self.neighbors.indptr,
            neighbor_indices,
            self.others.to_csr(),
        )


@dataclass(frozen=True)
class MatrixLoss(Loss[NeighborExamples]):
    items: int
    ranking: bool
    damping: float
    held_weight: float = 1.0  # training entries for each that is held out

    def initialize_params(self, examples: NeighborExamples) -> Params:
        h = examples.neighbors.entry_values["value"]
        if self.ranking:  # scale each row to fit the history best, which leaves the order of its list as it is
            all_items, rows = np.ones(self.items, np.float32), examples.neighbors
            at_zero, at_h = (self.evaluate(examples, {"h": x}, (), all_items).gradients["h"] for x in (0 * h, h))
            h = h * rows.repeat_per_entry(
                -rows.sum_by_row(h * at_zero) / np.maximum(rows.sum_by_row(h * (at_h - at_zero)), 1e-20)
            )
        return {"h": h.astype(np.float32)}

    def evaluate(self, examples: NeighborExamples, params: Params, context: Any, batch: Array) -> LossAndGradients:
        numbers = (self.ranking, np.float32(self.damping), self.held_weight)
        loss, held_out, gradient = _compute_loss_and_gradient(*examples.arrays, params["h"], batch, *numbers)
        return LossAndGradients(loss, held_out, {"h": gradient})

    def apply_step(
        self, examples: NeighborExamples, state: State, context: Any, context_gradients: Sums, step: Step
    ) -> tuple[State, LossAndGradients]:
        if step.optimizer != "sign" or self.ranking:
            return super().apply_step(examples, state, context, context_gradients, step)
        training, _, *neighbors = examples.arrays
        h = _run_sign_epoch(
            training, *neighbors, state.params["h"].copy(), step.batch, self.damping, step.rate, step.penalty
        )
        return State({"h": h}), self.evaluate(examples, state.params, context, step.batch)


@compile_inline
def _accumulate_neighbor(sums: Array, others: Csr, other: int, h: float) -> None:
    for entry in range(others.indptr[other], others.indptr[other + 1]):
        item = np.uint64(others.cols[entry])
        sums[item, 0] += h * others.values[entry]
        sums[item, 1] += abs(h)


@compile_kernel
def _compute_loss_and_gradient(
    training: Csr,
    held: Csr,
    indptr: Array,
    neighbor_indices: Array,
    others: Csr,
    h: Array,
    batch: Array,
    ranking: bool,
    damping: float,
    held_weight: float,
) -> tuple[float, float, Array]:
    """Return the training loss, the validation loss, and the gradient of the float32 `h` [neighbor pairs].

    `indptr` and `neighbor_indices` list each user's rows of `others`. `batch` [items] holds float32 weights.
    """
    sums = np.zeros((len(batch), 2), np.float32)  # for each item: Σ h·x and Σ|h|
    sum_gradients = np.zeros((len(batch), 2), np.float32)  # the loss's gradients for both
    gradient, loss, held_out = np.zeros_like(h), 0.0, 0.0
    for user in range(len(indptr) - 1):
        for index in range(indptr[user], indptr[user + 1]):
            _accumulate_neighbor(sums, others, neighbor_indices[index], h[index])
        for entry in range(held.indptr[user], held.indptr[user + 1]):
            weighted, total_weight = sums[held.cols[entry], 0], sums[held.cols[entry], 1] + damping
            error = (weighted / total_weight if total_weight else 0) - held.values[entry]
            held_out += -weighted * held.values[entry] if ranking else error * error / 2
        for entry in range(training.indptr[user], training.indptr[user + 1]):
            item, target = training.cols[entry], training.values[entry]
            weighted, total_weight = sums[item, 0], sums[item, 1] + damping
            if ranking:  # the squares of all scores are added below
                sum_gradients[item, 0] = -batch[item] * target
                loss += batch[item] * target * (target / 2 - weighted)
                held_out -= weighted * weighted / 2 / held_weight
            elif total_weight:
                error = weighted / total_weight - target
                sum_gradients[item, 0] = batch[item] * error / total_weight
                sum_gradients[item, 1] = -sum_gradients[item, 0] * weighted / total_weight
                loss += batch[item] * error * error / 2
        for index in range(indptr[user], indptr[user + 1]):
            by_value = by_size = squares = batch_squares = np.float32(0)
            for entry in range(others.indptr[neighbor_indices[index]], others.indptr[neighbor_indices[index] + 1]):
                item, x = np.uint64(others.cols[entry]), others.values[entry]
                by_value += sum_gradients[item, 0] * x
                by_size += sum_gradients[item, 1]
                if ranking:
                    squares += sums[item, 0] * x
                    batch_squares += sums[item, 0] * x * batch[item]
            gradient[index] = by_value + np.sign(h[index]) * by_size + batch_squares
            loss, held_out = loss + h[index] * batch_squares / 2, held_out + h[index] * squares / 2 / held_weight
        for index in range(indptr[user], indptr[user + 1]):
            for entry in range(others.indptr[neighbor_indices[index]], others.indptr[neighbor_indices[index] + 1]):
                sums[np.uint64(others.cols[entry]), 0] = sums[np.uint64(others.cols[entry]), 1] = 0
        for item in training.cols[training.indptr[user] : training.indptr[user + 1]]:
            sum_gradients[item, 0] = sum_gradients[item, 1] = 0
    return loss, held_out, gradient


@compile_kernel
def _run_sign_epoch(
    training: Csr,
    indptr: Array,
    neighbor_indices: Array,
    others: Csr,
    h: Array,
    batch: Array,
    damping: float,
    rate: float,
    penalty: float,
) -> Array:
    """Update `h` in place for each example: h ← h − η·sign((r̂ − r)·∂r̂/∂h) − η·γ·h, over the item's raters."""
    for user in range(len(indptr) - 1):
        row, neighbor_rows = h[indptr[user] : indptr[user + 1]], neighbor_indices[indptr[user] : indptr[user + 1]]
        cursors, x = others.indptr[neighbor_rows], np.empty(len(row), np.float32)
        for entry in range(training.indptr[user], training.indptr[user + 1]):
            item, weighted, total_weight = training.cols[entry], 0.0, damping
            for index in range(len(row)):
                stop = others.indptr[neighbor_rows[index] + 1]
                while cursors[index] < stop and others.cols[cursors[index]] < item:
                    cursors[index] += 1
                rated = cursors[index] < stop and others.cols[cursors[index]] == item
                x[index] = others.values[cursors[index]] if rated else np.nan
                if rated:
                    weighted, total_weight = weighted + row[index] * x[index], total_weight + abs(row[index])
            if batch[item] and total_weight:
                predicted = weighted / total_weight
                for index in range(len(row)):
                    if not np.isnan(x[index]):
                        direction = (predicted - training.values[entry]) * (x[index] - np.sign(row[index]) * predicted)
                        row[index] -= rate * (np.sign(direction) + penalty * row[index])
    return h
