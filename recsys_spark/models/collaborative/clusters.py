"""A latent class (naive Bayes mixture) model, fitted by EM. Within a class, items are independent.

For ratings, a class has a distribution over each item's levels. For ranking, it has one over the items. Both are
smoothed toward the distribution of all users. Since items are in fact correlated, a history of n items counts as √n
independent observations.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from recsys_spark import run_log
from recsys_spark.caching import cached
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.factors import multiply_dense, multiply_transposed_dense
from recsys_spark.kernels.hashing import hash_uniform
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext
from recsys_spark.models.collaborative.levels import RatingLevels
from recsys_spark.models.stereotypes import build_stereotype_tables
from recsys_spark.settings import ModelSettings, PositiveFloat, PositiveInt, define_setting


class ClusterSettings(ModelSettings):
    classes: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = define_setting(
        "auto", "The number of latent classes; `auto` is 0.4·√users, up to 32."
    )
    rounds: PositiveInt = define_setting(20, "The number of EM iterations.")
    smoothing: PositiveFloat = define_setting(
        10.0, "The weight of the distribution of all users as a prior, in pseudo-counts of ratings."
    )
    sharpness: PositiveFloat = define_setting(
        3.0, "Multiplies the log-likelihood of a history; lower values give softer class memberships."
    )

    by_objective = {"ranking": {"classes": 64, "smoothing": 100.0, "sharpness": 1.5}}
    ranges = {"classes": (4, 128), "smoothing": (1.0, 500.0), "sharpness": (0.5, 10.0)}


@dataclass(frozen=True)
class LatentClasses:
    log_probabilities: Array  # states × classes
    log_sizes: Array
    sharpness: float

    @classmethod
    def from_probabilities(cls, probabilities: Array, class_sizes: Array, sharpness: float) -> LatentClasses:
        by_state = probabilities.reshape(-1, len(class_sizes))
        return cls(np.log(np.where(by_state > 0, by_state, 1)), np.log(class_sizes + 1), sharpness)

    def compute_memberships(self, states: Block) -> Array:
        likelihood_weights = np.minimum(
            self.sharpness / np.sqrt(np.maximum(states.sum_by_row(states.entry_values["value"]), 1e-30)), 1
        )
        logits = (
            multiply_dense(states, states.entry_values["value"], self.log_probabilities) * likelihood_weights[:, None]
            + self.log_sizes
        )
        probabilities = np.exp(logits - logits.max(1, keepdims=True))
        return (probabilities / probabilities.sum(1, keepdims=True) * (states.lengths > 0)[:, None]).astype(np.float32)

    def compute_expected_counts(self, states: Block) -> tuple[Array, Array]:
        memberships = self.compute_memberships(states)
        return multiply_transposed_dense(
            states, states.entry_values["value"], memberships, len(self.log_probabilities)
        ), memberships.sum(0)


class ClusterBayes(Algorithm[ClusterSettings]):
    """Latent class model: a mixture of naive Bayes models over the items, fitted by EM."""

    name = "cluster-bayes"
    Settings = ClusterSettings
    reason_kind = "stereotype"

    probabilities: Array  # items × levels × classes
    class_sizes: Array
    level_values: Array  # the mean rating of each level

    @classmethod
    def fit(cls, task: FitContext[ClusterSettings]) -> Self:
        data = task.data
        settings = task.settings
        predicts_ratings = task.objective == "rating"
        class_count = (
            int(np.clip(0.42 * len(data.users) ** 0.5, 2, 32)) if settings.classes == "auto" else settings.classes
        )
        levels = RatingLevels.from_dataset(data, predicts_ratings)
        states = _encode_states(task, data.histories).cache()
        shape = (len(data.items), levels.count, class_count)
        global_counts = states.reduce(
            lambda block: block.sum_by_column(shape[0] * shape[1], block.entry_values["value"])
        )
        global_counts = global_counts.reshape(*shape[:2], 1).astype(np.float32)
        maximize = partial(
            _estimate_level_probabilities if predicts_ratings else _estimate_item_probabilities,
            global_counts=global_counts,
            smoothing=settings.smoothing,
        )

        noise = hash_uniform(data.settings.seed, *np.ogrid[: shape[0], : shape[1], :class_count]).astype(np.float32)
        probabilities = maximize(global_counts * 2 * noise)
        class_sizes = np.ones(class_count)
        for iteration in range(settings.rounds):
            counts, class_sizes = states.reduce_unordered(
                LatentClasses.from_probabilities(probabilities, class_sizes, settings.sharpness).compute_expected_counts
            )
            probabilities = maximize(counts.reshape(shape))
            run_log.log_status(f"{cls.name} for {task.objective}, round {iteration + 1}")
        return cls(
            task=task,
            probabilities=probabilities,
            class_sizes=class_sizes,
            level_values=levels.compute_mean_ratings(data) if predicts_ratings else np.ones(1),
        )

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        classes = self._get_classes()
        return _encode_states(self.task, users.histories).map(
            lambda block, is_connected: Block.of_rows(
                block.rows, vector=classes.compute_memberships(block) * is_connected[:, None]
            ),
            users.find_connected_users(),
        )

    def item_side(self) -> Blocks[Block]:
        return self.data.scatter_items(vector=self._compute_expected_values())

    def get_centering(self) -> None:
        return None

    def scorer(self) -> Scorer:
        return DenseScorer(scale=self.score_bounds)

    def get_tables(self) -> dict[str, ResultTable]:
        expected_values = self._compute_expected_values()
        deviations = expected_values - expected_values @ (self.class_sizes / self.class_sizes.sum())[:, None]
        return build_stereotype_tables(self.data, deviations, self.user_side(UserBatch.from_dataset(self.data)))

    @cached
    def _get_classes(self) -> LatentClasses:
        return LatentClasses.from_probabilities(
            self.data.pad_items(self.probabilities), self.class_sizes, self.settings.sharpness
        )

    def _compute_expected_values(self) -> Array:
        return self.data.pad_items(np.einsum("ilc,l->ic", self.probabilities, self.level_values).astype(np.float32))


def _encode_states(task: FitContext[ClusterSettings], histories: Blocks[Block]) -> Blocks[Block]:
    return histories.map(
        RatingLevels.from_dataset(task.data, True).encode_states if task.objective == "rating" else _filter_positives
    )


def _filter_positives(histories: Block) -> Block:
    return to_weight_vectors(histories).filter_entries(histories.entry_values["weight"] > 0)


def _estimate_item_probabilities(counts: Array, global_counts: Array, smoothing: float) -> Array:
    smoothed = counts + smoothing * global_counts / global_counts.sum()
    return divide_or_zero(smoothed, smoothed.sum(0)).astype(np.float32)


def _estimate_level_probabilities(counts: Array, global_counts: Array, smoothing: float) -> Array:
    """Return the level distribution of each item and class. Its prior includes the class's bias."""
    level_ratios = (counts.sum(0) + 1) / (global_counts.sum(0) + 1)
    prior = (
        (global_counts + global_counts.sum(0) / global_counts.sum())
        * level_ratios
        * (global_counts.sum(1, keepdims=True) > 0)
    )
    smoothed = counts + smoothing * divide_or_zero(prior, prior.sum(1, keepdims=True))
    return divide_or_zero(smoothed, smoothed.sum(1, keepdims=True)).astype(np.float32)
