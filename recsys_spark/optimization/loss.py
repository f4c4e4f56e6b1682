"""The interface between the training loop and a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.optimization.optimizers import Params, State, Step

E = TypeVar("E")  # one block's examples
Sums = tuple[Array, ...]


class Examples(NamedTuple):
    """One block's entries, with their targets as `value`."""

    training: Block
    held_out: Block


@dataclass(frozen=True)
class LossAndGradients:
    """One block's share of a loss (half the summed squared error, without the penalty) and of its gradient."""

    loss: float
    held_out: float  # the same loss on the validation part
    gradients: Params
    context_gradients: Sums = ()  # the gradient with respect to the context


class Loss(Generic[E]):
    """The part of a model that runs on executors. Each block owns its users' parameters.

    Users meet only through sums: their summaries add up to the context, which all blocks get.
    """

    deferred_names: tuple[str, ...] = ()  # the parameters that summaries depend on
    floor = -np.inf

    def get_step_scales(self, examples: E) -> dict[str, Array]:
        """Return the typical magnitude of each parameter that is far from 1, which scales its learning rate."""
        return {}

    def initialize_params(self, examples: E) -> Params:
        raise NotImplementedError

    def without_initialization(self) -> Loss[E]:
        """Return this loss without the data of `initialize_params`, since every step serializes it."""
        return self

    def prepare_step(self, context: Any, batch: Array) -> Loss[E]:
        """Return this loss with the values derived from `context` precomputed. It runs on the driver."""
        return self

    def compute_summaries(self, examples: E, params: Params) -> Sums:
        return ()

    def evaluate(self, examples: E, params: Params, context: Any, batch: Array) -> LossAndGradients:
        raise NotImplementedError

    def assemble_context_gradients(self, parts: Sums, context: Any, batch: Array) -> Sums:
        """Return the gradient with respect to `context`, from the blocks' summed `parts`. It runs on the driver."""
        return parts

    def compute_deferred_gradients(self, examples: E, context_gradients: Sums) -> Params:
        """Return the part of each deferred parameter's gradient that flows through the summaries."""
        return {}

    def apply_step(
        self, examples: E, state: State, context: Any, context_gradients: Sums, step: Step
    ) -> tuple[State, LossAndGradients]:
        """Update `state`. Deferred parameters use the previous step's gradient, which saves one Spark job per step."""
        result = self.evaluate(examples, state.params, context, step.batch)
        gradients = {name: gradient for name, gradient in result.gradients.items() if name not in self.deferred_names}
        if state.deferred_gradients:
            gradients |= {
                name: state.deferred_gradients[name] + rest
                for name, rest in self.compute_deferred_gradients(examples, context_gradients).items()
            }
        updated = state.apply_gradients(gradients, step, self.get_step_scales(examples), self.floor)
        return replace(
            updated, deferred_gradients={name: result.gradients[name] for name in self.deferred_names}
        ), result


@dataclass
class SharedParameters:
    """The part of a model that stays on the driver: parameters that belong to no user."""

    params: Params

    def compute_context(self, params: Params, summaries: Sums) -> Any:
        return summaries

    def apply_step(self, state: State, context: Any, context_gradients: Sums, step: Step) -> State:
        return state
