"""Training the factors of H = P·Q: initialization, penalty selection and the learning rate schedule."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.optimization.descent import GradientTrainer, TrainingProblem, TrainingState
from recsys_spark.optimization.loss import Examples

PENALTY_DECAY = 0.97  # for each step
WARM_UP, FINAL_STEPS = 10, 8


class Initialization(NamedTuple):
    seeds: Array  # items × factors; P and Q start as a history's product with it
    size: float  # of a usual entry of P
    highest_penalty: float  # high enough to let no noise through


def initialize_for_ranking(singular_values: Array, right_vectors: Array, pairs: int, absolute: bool) -> Initialization:
    """Return an initialization from the truncated SVD, which is near the optimum apart from the self terms."""
    unit_columns = right_vectors / singular_values  # these make the columns of P unit vectors
    shrinkage = np.sqrt(np.maximum(1 - (singular_values[-1] / singular_values) ** 2, 0.1))
    return Initialization(
        unit_columns * shrinkage * (0.5 if absolute else 1), pairs**-0.5, 2 * float(singular_values[-1]) ** 2
    )


def initialize_for_rating(
    singular_values: Array, right_vectors: Array, history_lengths: Array, absolute: bool
) -> Initialization:
    size, unit_columns = 0.1, right_vectors / singular_values
    # The noise in H's gradient grows with the root of the length of the history that a rating is in.
    noise = 4 * np.sqrt(np.square(history_lengths, dtype=float).sum() / history_lengths.sum())
    max_useful_penalty = singular_values[0] ** 2 / 2  # above this, even the strongest factor shrinks to zero
    highest = float(min(noise, max_useful_penalty))
    if absolute:  # the scale of H cancels, so the penalty only works against the damping
        return Initialization(unit_columns * size * np.sqrt(len(history_lengths)), size, highest / 10)
    return Initialization(unit_columns, size, highest)


def train_factors(
    trainer: GradientTrainer,
    highest_penalty: float,
    final: Callable[[], TrainingProblem[Examples]],
    trial: TrainingProblem[Examples] | None,
) -> tuple[TrainingState, float]:
    """Train on `trial` with early stopping, then briefly on `final`. Return the state and the selected penalty.

    With `penalty="auto"`, the penalty decays at each step, so that early stopping selects it.
    """
    settings, start = trainer.settings, None
    if settings.penalty == "auto":
        penalties = [highest_penalty * (PENALTY_DECAY**step if trial else 0.5) for step in range(settings.steps)]
    else:
        penalties = [settings.penalty] * settings.steps
    schedule = [(settings.learning_rate, penalty) for penalty in penalties]
    if trial and schedule:
        step_count, start = trainer.train_with_early_stopping(trial, schedule, WARM_UP)
        chosen = penalties[step_count - 1] if step_count else penalties[0] * (2 if settings.penalty == "auto" else 1)
        rates = np.geomspace(1, 0.25, round(FINAL_STEPS / settings.batch_fraction)) * settings.learning_rate
        schedule = [(rate, chosen) for rate in rates.tolist()]
    del trial  # which frees its examples
    return trainer.run_schedule(final(), schedule, start), schedule[-1][1] if schedule else highest_penalty
