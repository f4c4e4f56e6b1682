"""The losses of H = P·Q.

With z(i) = Σ q(v)·x(v,i), a user's product for an item leaves their own term out: t = p(u)·(z(i) − q(u)·x(u,i)).

    count       r̂ = t / √(other raters + 5), where x = e
    absolute    r̂ = t / (the same with x = 1, plus a damping), where P and Q are non-negative
    ranking     ŵ = t, where x = w, for all entries: an unrated one has w = 0
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.factors import compute_entry_dots, compute_row_dots, multiply_dense, multiply_transposed_dense
from recsys_spark.optimization.loss import Examples, Loss, LossAndGradients, Sums
from recsys_spark.optimization.optimizers import Params, State, Step

RATER_SMOOTHING = 5.0
FOLD_IN_RATES = np.geomspace(0.5, 0.005, 60).tolist()


@dataclass(frozen=True)
class FactorLoss(Loss[Examples]):
    """The `count` normalizer."""

    raters: Array  # of each item
    seeds: Array  # items × factors; P and Q start as a history's product with it
    size: float  # of a usual entry of P
    deferred_names = ("q",)

    def get_step_scales(self, examples: Examples) -> Params:
        return dict.fromkeys("pq", np.array(self.size))

    def initialize_params(self, examples: Examples) -> Params:
        p = np.maximum(
            multiply_dense(examples.training, examples.training.entry_values["value"], self.seeds),
            np.float32(self.floor),
        )
        return {"p": p, "q": p}

    def without_initialization(self) -> FactorLoss:
        return replace(self, seeds=self.seeds[:0])

    def get_inputs(self, block: Block) -> list[Array]:
        """Return the input x [entries] of each summary."""
        return [block.entry_values.get("own", block.entry_values["value"])]

    def apply_link(self, block: Block, products: list[Array], rated: Array | float) -> tuple[Array, list[Array]]:
        """Return the predictions, and their gradients by `products`. `rated` is 1 where z has the self term."""
        counts = self.raters + np.float32(RATER_SMOOTHING)
        if np.ndim(rated) or len(block.cols) < len(counts):
            factor = 1 / np.sqrt(counts.take(block.cols) - rated)
        else:  # one square root per item
            factor = (1 / np.sqrt(counts - rated)).take(block.cols)
        return products[0] * factor, [factor]

    def compute_item_vectors(self, summaries: Sums) -> dict[str, Array]:
        """Return the item vectors for `DenseScorer`."""
        return {"vector": summaries[0] / np.sqrt(self.raters + np.float32(RATER_SMOOTHING))[:, None]}

    def compute_summaries(self, examples: Examples, params: Params) -> Sums:
        block = examples.training
        return tuple(multiply_transposed_dense(block, x, params["q"], len(self.raters)) for x in self.get_inputs(block))

    def compute_deferred_gradients(self, examples: Examples, context_gradients: Sums) -> Params:
        block = examples.training
        return {
            "q": np.asarray(
                sum(
                    multiply_dense(block, x, gradient)
                    for x, gradient in zip(self.get_inputs(block), context_gradients, strict=False)
                )
            )
        }

    def predict(self, block: Block, params: Params, summaries: Sums) -> tuple[Array, list[Array]]:
        """Return leave-one-out predictions for the history entries of `block`, and their link gradients."""
        self_terms = block.repeat_per_entry(compute_row_dots(params["p"], params["q"]))
        products = [
            compute_entry_dots(block, params["p"], z) - x * self_terms
            for x, z in zip(self.get_inputs(block), summaries, strict=True)
        ]
        return self.apply_link(block, products, block.entry_values.get("was_rated", 1.0))

    def evaluate(self, examples: Examples, params: Params, context: Any, batch: Array) -> LossAndGradients:
        block, held = examples
        predicted, link_gradients = self.predict(block, params, context)
        errors = predicted - block.entry_values["value"]
        batch_errors = _weight_by_batch(block, errors, batch)
        gradients, context_gradients = self.backpropagate_errors(
            block, params, context, [batch_errors * link_gradient for link_gradient in link_gradients]
        )

        held_products = [compute_entry_dots(held, params["p"], z) for z in context]
        held_errors = self.apply_link(held, held_products, 0.0)[0] - held.entry_values["value"]
        return LossAndGradients(
            _compute_dot(batch_errors, errors) / 2,
            _compute_dot(held_errors, held_errors) / 2,
            gradients,
            context_gradients,
        )

    def backpropagate_errors(
        self, block: Block, params: Params, summaries: Sums, product_gradients: list[Array]
    ) -> tuple[Params, Sums]:
        """Backpropagate `product_gradients` to P, to the self terms of Q, and to z."""
        context_gradients = tuple(
            multiply_transposed_dense(block, gradient, params["p"], len(self.raters)) for gradient in product_gradients
        )
        return self.compute_user_gradients(block, params, summaries, product_gradients), context_gradients

    def compute_user_gradients(
        self, block: Block, params: Params, summaries: Sums, product_gradients: list[Array]
    ) -> Params:
        self_terms = sum(
            block.sum_by_row(gradient * x)
            for gradient, x in zip(product_gradients, self.get_inputs(block), strict=True)
        )
        self_terms = np.asarray(self_terms, np.float32)[:, None]
        through_z = sum(
            multiply_dense(block, gradient, z) for gradient, z in zip(product_gradients, summaries, strict=True)
        )
        return {"p": through_z - self_terms * params["q"], "q": -self_terms * params["p"]}

    def compute_p_gradient(self, block: Block, params: Params, summaries: Sums, gram: Array) -> Array:
        """Return the gradient of P, at a cost independent of the item count. `gram` is zᵀz."""
        predicted, link_gradients = self.predict(block, params, summaries)
        errors = predicted - block.entry_values["value"]
        return self.compute_user_gradients(
            block, params, summaries, [errors * link_gradient for link_gradient in link_gradients]
        )["p"]

    def solve_user_factors(self, block: Block, q: Array, summaries: Sums, gram: Array, penalty: float) -> Array:
        """Fold in the histories `block`: return their rows of P, with all other parameters fixed.

        The entry values `own` and `was_rated` hold the contribution of the user's stored row to z.
        """
        examples = Examples(block, block.take_first_entries(0))
        state, sizes = State(self.initialize_params(examples) | {"q": q}), self.get_step_scales(examples)
        for rate in FOLD_IN_RATES:
            gradient = self.compute_p_gradient(block, state.params, summaries, gram)
            state = state.apply_gradients({"p": gradient}, Step("adam", rate, penalty, np.empty(0)), sizes, self.floor)
        return state.params["p"] * (block.lengths > 0)[:, None]


@dataclass(frozen=True)
class AbsoluteLoss(FactorLoss):
    damping = 1.0
    floor = 0.0

    def initialize_params(self, examples: Examples) -> Params:
        p = super().initialize_params(examples)["p"] + np.float32(self.size / 10)  # H = 0 would give 0 / 0
        return {"p": p, "q": p}

    def get_inputs(self, block: Block) -> list[Array]:
        return [*super().get_inputs(block), block.entry_values.get("was_rated", np.ones(len(block.cols), np.float32))]

    def apply_link(self, block: Block, products: list[Array], rated: Array | float) -> tuple[Array, list[Array]]:
        factor = 1 / (products[1] + np.float32(self.damping))
        predicted = products[0] * factor
        return predicted, [factor, -predicted * factor]

    def compute_item_vectors(self, summaries: Sums) -> dict[str, Array]:
        return {"vector": summaries[0], "divisor": summaries[1]}


@dataclass(frozen=True)
class RankingLoss(FactorLoss):
    """Every user counts as a rater of every item, so no normalizer changes the order of a list."""

    floor: float = -np.inf
    held_weight: float = 1.0  # training entries for each that is held out
    grams: tuple[Array, ...] = ()  # zᵀz over all items, and over those of the step's batch

    def prepare_step(self, context: Any, batch: Array) -> RankingLoss:
        z = context[0]
        gram = z.T @ z
        return replace(self, grams=(gram, gram if (batch == 1).all() else z.T @ (z * batch[:, None])))

    def get_step_scales(self, examples: Examples) -> Params:
        """Return scales that grow with history length. Q's are smaller, since its updates accumulate in z."""
        size = self.size * np.sqrt(examples.training.lengths)[:, None]
        return {"p": size, "q": size / 5}

    def apply_link(self, block: Block, products: list[Array], rated: Array | float) -> tuple[Array, list[Array]]:
        return products[0], []

    def compute_item_vectors(self, summaries: Sums) -> dict[str, Array]:
        return {"vector": summaries[0]}

    def compute_p_gradient(self, block: Block, params: Params, summaries: Sums, gram: Array) -> Array:
        as_unrated, errors = self._compute_errors(block, params, summaries[0])
        return self._compute_gradients(block, params, summaries[0], gram, errors, errors - as_unrated)["p"]

    def _compute_errors(self, block: Block, params: Params, z: Array) -> tuple[Array, Array]:
        """Return the error of each rated entry against a target of 0, and against its actual target."""
        as_unrated = compute_entry_dots(block, params["p"], z)
        self_products = self.get_inputs(block)[0] * block.repeat_per_entry(compute_row_dots(params["p"], params["q"]))
        return as_unrated, as_unrated - self_products - block.entry_values["value"]

    def _compute_gradients(
        self, block: Block, params: Params, z: Array, gram: Array, errors: Array, correction: Array
    ) -> Params:
        self_terms = block.sum_by_row(errors * self.get_inputs(block)[0]).astype(np.float32)[:, None]
        return {
            "p": params["p"] @ gram + multiply_dense(block, correction, z) - self_terms * params["q"],
            "q": -self_terms * params["p"],
        }

    def evaluate(self, examples: Examples, params: Params, context: Any, batch: Array) -> LossAndGradients:
        """Compute the loss of all entries as unrated through Gram matrices, then correct the rated entries."""
        (block, held), p, z = examples, params["p"], context[0]
        users_gram, (gram, batch_gram) = p.T @ p, self.grams

        as_unrated, errors = self._compute_errors(block, params, z)
        correction = _weight_by_batch(block, errors - as_unrated, batch)
        gradients = self._compute_gradients(
            block, params, z, batch_gram, _weight_by_batch(block, errors, batch), correction
        )
        context_gradients = (multiply_transposed_dense(block, correction, p, len(z)), users_gram)
        loss = _compute_dot(users_gram, batch_gram) + _compute_dot(correction, errors + as_unrated)
        held_out = 0.0
        if len(held.cols):  # the unrated entries should predict the held-out ones, scaled up to the size of a history
            unrated = _compute_dot(users_gram, gram) - _compute_dot(as_unrated, as_unrated)
            held_out = unrated / self.held_weight - 2 * _compute_dot(
                compute_entry_dots(held, p, z), held.entry_values["value"]
            )
        return LossAndGradients(loss / 2, held_out / 2, gradients, context_gradients)

    def assemble_context_gradients(self, parts: Sums, context: Any, batch: Array) -> Sums:
        corrections, users_gram = parts
        return (corrections + context[0] * batch[:, None] @ users_gram,)


def _weight_by_batch(block: Block, per_entry: Array, batch: Array) -> Array:
    return per_entry if (batch == 1).all() else per_entry * batch[block.cols]


def _compute_dot(left: Array, right: Array) -> float:
    return float(np.sum(left * right, dtype=np.float64))
