"""Training targets: the baseline residual e for rating prediction, and the interaction weight w for ranking."""

from __future__ import annotations

from dataclasses import dataclass

from recsys_spark.dataset.baseline import Baseline
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.events import filter_rated
from recsys_spark.kernels.block import Block
from recsys_spark.optimization.loss import Examples
from recsys_spark.settings import Objective


def to_weight_vectors(histories: Block) -> Block:
    """Return `histories` as sparse vectors of the weights w."""
    return histories.to_vectors(histories.entry_values["weight"])


@dataclass(frozen=True)
class Targets:
    """Converts user-item pairs to the targets of `objective`, divided by `scale`."""

    objective: Objective
    baseline: Baseline
    scale: float = 1.0

    @classmethod
    def from_dataset(cls, data: Dataset, objective: Objective, scale: float = 1.0) -> Targets:
        """Return the targets of `objective`, with the baseline of `data`."""
        return cls(objective, data.stats.baseline, scale)

    def __call__(self, pairs: Block, histories: Block | None = None) -> Block:
        """Return the targets of `pairs` as sparse vectors. User biases come from `histories`, by default `pairs`."""
        if self.objective == "ranking":
            if self.scale == 1:
                return to_weight_vectors(pairs)
            return pairs.to_vectors(pairs.entry_values["weight"] / self.scale)
        pairs = filter_rated(pairs)
        residuals = pairs.entry_values["rating"] - self.baseline.predict(histories or pairs, pairs)
        return pairs.to_vectors(residuals / self.scale)

    def build_examples(self, histories: Block, held_out: Block | None = None) -> Examples:
        """Return the training targets of `histories`, and the validation targets of any `held_out` pairs."""
        return Examples(self(histories), self(held_out or histories.take_first_entries(0), histories))
