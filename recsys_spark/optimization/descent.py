"""The training loop: one Spark job per step, early stopping on a validation set, then training on all rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Generic, Literal

import numpy as np
from pydantic import Field

from recsys_spark import run_log
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import InputError
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.optimization.loss import E, Loss, SharedParameters, Sums
from recsys_spark.optimization.optimizers import Params, State, Step
from recsys_spark.settings import ModelSettings, NonNegativeFloat, PositiveFloat, define_setting

EARLY_STOPPING_STEPS = 5  # steps without a gain on the validation part
MIN_RELATIVE_GAIN = 1e-4  # a smaller share of the loss is no gain
DIVERGENCE_FACTOR = 100  # times the first loss


class GradientSettings(ModelSettings):
    steps: Annotated[int, Field(ge=0)] = define_setting(60, "The most gradient steps.")
    learning_rate: PositiveFloat = define_setting(0.1, "The size of a step.")
    penalty: NonNegativeFloat | Literal["auto"] = define_setting(
        "auto", "The weight of the L2 penalty; `auto` suits it to the data."
    )
    optimizer: Literal["adam", "sign"] = define_setting("adam", "Adam, or a fixed step against the gradient's sign.")
    batch_fraction: Annotated[float, Field(gt=0, le=1)] = define_setting(
        1.0, "The share of items whose ratings a step uses."
    )
    early_stopping: bool = define_setting(
        True, "Stop where a validation part is predicted best; if false, take all `steps`."
    )


@dataclass(frozen=True)
class TrainingProblem(Generic[E]):
    loss: Loss[E]
    examples: Blocks[E]
    items: int
    count: float  # losses are reported divided by this
    held_count: float = 0
    shared: SharedParameters = field(default_factory=lambda: SharedParameters({}))


@dataclass(frozen=True)
class TrainingState:
    """The parameters and optimizer state of all blocks and of the driver."""

    states: Blocks[State]
    shared: State
    summaries: Sums
    context_gradients: Sums = ()

    @property
    def params(self) -> Blocks[Params]:
        return self.states.map(lambda state: state.params)


Schedule = Sequence[Sequence[float]]  # a learning rate and a penalty for each step


def log_step(name: str, step_index: int, loss: float, validation_loss: float | None = None) -> None:
    """Show the progress of the training `name`. Every tenth step also gets a line in the log."""
    validation = "" if validation_loss is None else f", validation {validation_loss:.4f}"
    run_log.log_status(f"{name}, step {step_index}, loss {loss:.4f}{validation}", persistent=step_index % 10 == 0)


@dataclass
class GradientTrainer:
    name: str
    settings: GradientSettings
    seed: int
    curve: dict[str, list[float]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def train_with_early_stopping(
        self, problem: TrainingProblem[Any], schedule: Schedule, warm_up: int = 0
    ) -> tuple[int, TrainingState]:
        """Return the step count of `schedule` with the lowest validation loss, and the state after those steps."""
        max_steps_without_gain = EARLY_STOPPING_STEPS / self.settings.batch_fraction
        best: tuple[float, int, TrainingState] | None = None
        for step_count, (training_state, held_out) in enumerate(self._iter_steps(problem, schedule, None, "trial")):
            if best is None or held_out < best[0] - MIN_RELATIVE_GAIN * abs(best[0]):
                best = (held_out, step_count, training_state)
            elif step_count - max(best[1], warm_up) >= max_steps_without_gain:
                break
        assert best is not None
        self._record_facts(best_step=best[1])
        return best[1], best[2]

    def run_schedule(
        self, problem: TrainingProblem[Any], schedule: Schedule, start: TrainingState | None = None
    ) -> TrainingState:
        """Take all steps of the schedule."""
        [(training_state, _)] = deque(self._iter_steps(problem, schedule, start, "final"), maxlen=1)
        self._record_facts(penalty=schedule[-1][1] if schedule else None)
        return training_state

    def _iter_steps(
        self, problem: TrainingProblem[Any], schedule: Schedule, start: TrainingState | None, phase: str
    ) -> Iterator[tuple[TrainingState, float]]:
        """Yield each state from the first to the last with its validation loss, which the next step computes."""
        training_state, losses = self._initialize_state(problem, start), self.curve.setdefault(f"{phase}_loss", [])
        for step_index, (rate, penalty) in enumerate([*schedule, (0.0, 0.0)]):
            step = Step(self.settings.optimizer, rate, penalty, self._sample_batch(problem.items, step_index))
            next_state, loss, held_out = self._run_step(problem, training_state, step)
            losses.append(round(2 * loss / max(problem.count, 1), 6))
            if not np.isfinite(loss + held_out) or losses[-1] > DIVERGENCE_FACTOR * max(losses[0], 1):
                raise InputError(f"{self.name} diverged at step {step_index}. Lower learning_rate, or raise penalty.")
            validation_loss = round(2 * held_out / problem.held_count, 6) if problem.held_count else None
            if validation_loss is not None:
                self.curve.setdefault("validation_loss", []).append(validation_loss)
            log_step(self.name, step_index, losses[-1], validation_loss)
            yield training_state, held_out
            training_state = next_state

    def _initialize_state(self, problem: TrainingProblem[Any], start: TrainingState | None) -> TrainingState:
        loss = problem.loss

        def initialize_block(examples: Any, previous: State | None = None) -> tuple[State, Sums]:
            state = replace(previous, deferred_gradients={}) if previous else State(loss.initialize_params(examples))
            return state, loss.compute_summaries(examples, state.params)

        states, summaries = problem.examples.run_step(initialize_block, *([start.states] if start else []))
        return TrainingState(states, start.shared if start else State(problem.shared.params), summaries)

    def _run_step(
        self, problem: TrainingProblem[Any], training_state: TrainingState, step: Step
    ) -> tuple[TrainingState, float, float]:
        context = problem.shared.compute_context(training_state.shared.params, training_state.summaries)
        loss, context_gradients = (
            problem.loss.without_initialization().prepare_step(context, step.batch),
            training_state.context_gradients,
        )

        def apply_step(examples: Any, previous: State) -> tuple[State, Any]:
            with np.errstate(all="ignore"):  # the driver reports divergence
                state, result = loss.apply_step(examples, previous, context, context_gradients, step)
                return state, (
                    loss.compute_summaries(examples, state.params),
                    result.context_gradients,
                    result.loss,
                    result.held_out,
                )

        states, (summaries, gradient_parts, total, held_out) = problem.examples.run_step(
            apply_step, training_state.states
        )
        new_context_gradients = loss.assemble_context_gradients(gradient_parts, context, step.batch)
        shared = problem.shared.apply_step(training_state.shared, context, new_context_gradients, step)
        return TrainingState(states, shared, summaries, new_context_gradients), float(total), float(held_out)

    def _sample_batch(self, items: int, step_index: int) -> Any:
        """Return item weights for one mini-batch. Every 1 / batch_fraction steps cover all items once."""
        fraction = self.settings.batch_fraction
        phases = (hash_uniform(self.seed, np.arange(items), RandomStream.MINI_BATCHES) + step_index * fraction) % 1
        return ((phases < fraction) / fraction).astype(np.float32)

    def _record_facts(self, **facts: Any) -> None:
        self.facts |= facts
        run_log.record_fact("training", self.name, self.facts | self.curve)
