"""A hidden layer over item text that all users share, with output weights for each user.

    h(i) = (x(i)·W + b) / its length        ŵ(u,i) = u·h(i)

The loss is the squared error on w over all entries of the rated items, with unrated as zero. For given W and b, each u
is a ridge regression with one Gram matrix for all, so it is solved outright, and only W and b take steps.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.factors import compute_entry_dots, compute_row_dots, multiply_dense, multiply_transposed_dense
from recsys_spark.optimization.loss import Examples, Loss, LossAndGradients, SharedParameters, Sums
from recsys_spark.optimization.optimizers import Params, State, Step
from recsys_spark.optimization.ridge import multiply_transposed_blocks


class Layer(NamedTuple):
    hidden: Array  # h for each item
    lengths: Array
    gram: Array  # of the training items' h
    held_gram: Array
    inverse: Array  # of the Gram matrix with the penalty


def forward(texts: Block, params: Params) -> Block:
    """Return the normalized hidden `vector` of each item, and its norm as `length`. It is zero without text."""
    sums = (multiply_dense(texts, texts.entry_values["value"], params["weights"]) + params["bias"]) * (
        texts.lengths > 0
    )[:, None]
    lengths = np.maximum(np.sqrt(compute_row_dots(sums, sums)), np.float32(1e-6))
    return Block.of_rows(texts.rows, vector=sums / lengths[:, None], length=lengths)


class OutputLoss(Loss[Examples]):
    def initialize_params(self, examples: Examples) -> Params:
        return {}

    def evaluate(self, examples: Examples, params: Params, context: Any, batch: Array) -> LossAndGradients:
        (block, held), layer = examples, context
        targets = block.entry_values["value"]
        sums = multiply_dense(block, targets, layer.hidden)
        users = sums @ layer.inverse
        users_gram = users.T @ users
        loss = np.square(targets, dtype=float).sum() - np.sum(users * sums, dtype=float)  # with the users' penalty
        held_out = np.sum(users_gram * layer.held_gram, dtype=float)
        held_out -= 2 * compute_entry_dots(held, users, layer.hidden) @ held.entry_values["value"]
        context_gradients = (users_gram, multiply_transposed_dense(block, targets, users, len(layer.hidden)))
        return LossAndGradients(loss / 2, held_out / 2, {}, context_gradients)


@dataclass
class Network(SharedParameters):
    texts: Blocks[Block]
    training: Array  # whether each item is fitted
    held_out: Array
    penalty: float

    def compute_context(self, params: Params, summaries: Sums) -> Layer:
        items = self.texts.map(lambda block: forward(block, params)).collect().row_values
        gram, held_gram = (rows.T @ rows for rows in (items["vector"][self.training], items["vector"][self.held_out]))
        inverse = np.linalg.inv(gram + max(self.penalty, 1e-4) * np.eye(len(gram))).astype(np.float32)
        return Layer(items["vector"], items["length"], gram, held_gram, inverse)

    def compute_gradients(self, layer: Layer, context_gradients: Sums, batch: Array) -> Params:
        by_item = (layer.hidden @ context_gradients[0] - context_gradients[1]) * (self.training * batch)[:, None]
        by_item = (by_item - layer.hidden * compute_row_dots(by_item, layer.hidden)[:, None]) / layer.lengths[:, None]
        by_item[~layer.hidden.any(1)] = 0
        return {
            "weights": multiply_transposed_blocks(self.texts, by_item, len(self.params["weights"])),
            "bias": by_item.sum(0),
        }

    def apply_step(self, state: State, context: Any, context_gradients: Sums, step: Step) -> State:
        if not step.rate:
            return state
        sizes = {name: np.sqrt(np.square(values).mean()) for name, values in self.params.items()}
        return state.apply_gradients(
            self.compute_gradients(context, context_gradients, step.batch), replace(step, penalty=0.0), sizes
        )
