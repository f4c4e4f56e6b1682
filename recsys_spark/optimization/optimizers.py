"""Adam and sign descent on named parameter arrays."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.jit import compile_kernel

Params = dict[str, Array]
ADAM_BETA_1, ADAM_BETA_2 = 0.8, 0.95  # Adam's β1 and β2: short, since there are few steps and little noise


@dataclass(frozen=True)
class Step:
    optimizer: str
    rate: float
    penalty: float
    batch: Array  # for each item: 0, or 1 / batch_fraction if its ratings are in this step's batch


@dataclass(frozen=True)
class State:
    """Parameters and their optimizer state."""

    params: Params
    moments: dict[str, tuple[int, Array, Array]] = field(default_factory=dict)
    deferred_gradients: Params = field(default_factory=dict)  # parts of gradients that the next step completes

    def apply_gradients(self, gradients: Params, step: Step, sizes: Params, floor: float = -np.inf) -> State:
        """Return the state after one step on `gradients` and the L2 penalty. `sizes` scale the learning rates."""
        params, moments = dict(self.params), dict(self.moments)
        for name, gradient in gradients.items():
            value, rate = params[name], step.rate * sizes.get(name, 1.0)
            total = (gradient + np.float32(step.penalty) * value).astype(np.float32, copy=False)
            if step.optimizer == "sign":
                direction = np.sign(total)
            else:
                count, mean, square = moments.get(name) or (0, np.zeros_like(total), np.zeros_like(total))
                flat = _compute_adam_update(total.ravel(), mean.ravel(), square.ravel(), count + 1)
                direction, mean, square = (values.reshape(total.shape) for values in flat)
                moments[name] = (count + 1, mean, square)
            params[name] = np.maximum(value - np.asarray(rate, np.float32) * direction, np.float32(floor))
        return State(params, moments)


@compile_kernel
def _compute_adam_update(total: Array, old_mean: Array, old_square: Array, count: int) -> tuple[Array, Array, Array]:
    """Return the update direction and the new first and second moments. All arrays are flat float32."""
    direction, mean, square = np.empty_like(total), np.empty_like(total), np.empty_like(total)
    mean_correction, square_correction = np.float32(1 - ADAM_BETA_1**count), np.float32(1 - ADAM_BETA_2**count)
    for index in range(len(total)):
        mean[index] = np.float32(ADAM_BETA_1) * old_mean[index] + np.float32(1 - ADAM_BETA_1) * total[index]
        square[index] = (
            np.float32(ADAM_BETA_2) * old_square[index] + np.float32(1 - ADAM_BETA_2) * total[index] * total[index]
        )
        direction[index] = (
            mean[index] / mean_correction / (np.sqrt(square[index] / square_correction) + np.float32(1e-4))
        )
    return direction, mean, square
