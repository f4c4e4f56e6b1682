"""A latent factor model of user similarity: H = P·Q.

A row of Q is a latent factor (a "stereotype"), and a row of P holds a user's membership in each.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.splits import HoldoutSplit, hold_out_random_pairs
from recsys_spark.dataset.targets import Targets, to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.factors import compute_varimax_rotation, normalize_dense_rows
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext
from recsys_spark.models.stereotypes import build_stereotype_tables
from recsys_spark.optimization.alternating import (
    Confidences,
    UserSolver,
    estimate_penalty,
    initialize_item_factors,
    train_alternating,
)
from recsys_spark.optimization.descent import GradientSettings, GradientTrainer, TrainingProblem
from recsys_spark.optimization.factor_loss import RATER_SMOOTHING, AbsoluteLoss, FactorLoss, RankingLoss
from recsys_spark.optimization.factorization import (
    Initialization,
    initialize_for_ranking,
    initialize_for_rating,
    train_factors,
)
from recsys_spark.optimization.loss import Examples
from recsys_spark.optimization.ridge import multiply_gram
from recsys_spark.optimization.svd import compute_randomized_svd
from recsys_spark.settings import Side, define_setting

ALS_STEPS = 6
# The settings of gradient descent, with the only values that `als` accepts.
DESCENT_SETTINGS = {"learning_rate": 0.1, "batch_fraction": 1.0, "early_stopping": False, "normalizer": "count"}
PREFER_ALS = object()  # the default optimizer for ranking, until the other settings are known


class FactorizedSettings(GradientSettings):
    factors: Annotated[int, Field(ge=1, le=1024)] = define_setting(32, "The number of latent factors (stereotypes).")
    normalizer: Literal["count", "absolute"] = define_setting(
        "count", "The divisor of a score: √(other raters + 5), or Σ|h| with P and Q constrained to be non-negative."
    )

    optimizer: Literal["adam", "sign", "als"] = define_setting(  # type: ignore[assignment]
        "adam",
        "Adam; a fixed step against the gradient's sign; or, for ranking, alternating least squares with confidence "
        "weights. With `learning_rate`, mini-batches, early stopping or `normalizer=absolute`, the default is `adam`.",
    )

    by_objective = {"rating": {"learning_rate": 0.3}, "ranking": {"factors": 64, "optimizer": PREFER_ALS}}
    ranges = {"factors": (8, 128), "learning_rate": (0.03, 0.6)}

    def list_unused_settings(self) -> tuple[str, ...]:
        return tuple(DESCENT_SETTINGS) if self.optimizer == "als" else ()

    @model_validator(mode="before")
    @classmethod
    def _select_optimizer(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("optimizer") is PREFER_ALS:
            needs_descent = "learning_rate" in values or _find_descent_settings(values)
            values = values | {"optimizer": "adam" if needs_descent else "als"}
        return {"steps": ALS_STEPS} | DESCENT_SETTINGS | values if values.get("optimizer") == "als" else values

    def estimate_row_bytes(self, side: Side) -> int:
        """Return the bytes per row. A user holds P and Q with Adam's moments, before and after a step."""
        return (64 if side == "users" else 8) * self.factors


class FactorizedSimilarity(Algorithm[FactorizedSettings]):
    """Latent factor model: a low-rank factorization of user similarity, learned by gradient descent or ALS."""

    name = "factorized-similarity"
    Settings = FactorizedSettings
    reason_kind = "stereotype"

    profiles: Blocks[Block]  # each training user's `p` and `q`
    summaries: Array  # z, and for the absolute normalizer also Σ q over each item's raters
    initial_item_factors: Array
    parameter_scale: float
    rotation: Array  # makes the factors interpretable; scores are invariant to it
    penalty: float
    target_scale: float  # the root mean square of the targets
    confidence_scale: float = 0.0  # for `als`

    @classmethod
    def fit(cls, task: FitContext[FactorizedSettings]) -> Self:
        return cls._fit_by_als(task) if task.settings.optimizer == "als" else cls._fit_by_descent(task)

    @classmethod
    def _fit_by_als(cls, task: FitContext[FactorizedSettings]) -> Self:
        if task.objective != "ranking":
            raise SettingError("optimizer=als is only for ranking. Write ranking.optimizer=als.", "optimizer")
        data, settings = task.data, task.settings
        if names := _find_descent_settings(dict(settings)):
            raise SettingError(f"{names[0]} has no effect with optimizer=als. Remove one of the two.", names[0])
        item_counts = data.stats.item_counts
        penalty = settings.penalty
        if penalty == "auto":
            penalty = estimate_penalty(len(data.users), int(np.count_nonzero(item_counts)), data.pair_count)
        weights = data.histories.map(to_weight_vectors)
        confidences = Confidences.from_weights(weights, item_counts)
        initial_factors = initialize_item_factors(weights, item_counts, settings.factors, penalty, data.settings.seed)
        profiles, item_factors = train_alternating(
            f"{cls.name} for ranking", weights.map(confidences).cache(), initial_factors, penalty, settings.steps
        )
        return cls(
            task=task,
            profiles=profiles,
            summaries=item_factors[None],
            initial_item_factors=item_factors[:0],
            parameter_scale=1.0,
            rotation=compute_varimax_rotation(item_factors),
            penalty=penalty,
            target_scale=1.0,
            confidence_scale=confidences.scale,
        )

    @classmethod
    def _fit_by_descent(cls, task: FitContext[FactorizedSettings]) -> Self:
        data = task.data
        settings = task.settings
        split = hold_out_random_pairs(data) if settings.early_stopping else None
        target_scale, (initial_factors, parameter_scale, max_penalty) = _initialize_factors(
            task, split.training if split else data
        )

        def build_problem(dataset: Dataset, holdout: HoldoutSplit | None = None) -> TrainingProblem[Examples]:
            examples = dataset.histories.map(
                Targets.from_dataset(dataset, task.objective, target_scale).build_examples,
                *([holdout.held_out] if holdout else []),
            )
            loss = _create_loss(task, dataset, initial_factors, parameter_scale, holdout.ratio if holdout else 1.0)
            return TrainingProblem(
                loss, examples.cache(), len(data.items), dataset.pair_count, holdout.held_out_count if holdout else 0
            )

        trainer = GradientTrainer(f"{cls.name} for {task.objective}", settings, data.settings.seed)
        final_state, penalty = train_factors(
            trainer, max_penalty, lambda: build_problem(data), build_problem(split.training, split) if split else None
        )
        rotation = np.eye(initial_factors.shape[1], dtype=np.float32)
        if settings.normalizer == "count":  # a rotation would make non-negative factors negative
            rotation = compute_varimax_rotation(
                _create_loss(task, data, initial_factors, parameter_scale).compute_item_vectors(final_state.summaries)[
                    "vector"
                ]
            )
        profiles = data.histories.map(
            lambda block, parameters: Block.of_rows(block.rows, **parameters), final_state.params
        ).checkpoint()
        return cls(
            task=task,
            profiles=profiles,
            summaries=np.array(final_state.summaries),
            initial_item_factors=initial_factors,
            parameter_scale=parameter_scale,
            rotation=rotation,
            penalty=penalty,
            target_scale=target_scale,
        )

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        rotation = self.rotation
        target_scale = np.float32(self.target_scale)
        targets = Targets.from_dataset(self.data, self.objective, self.target_scale)
        loss = self._get_loss().without_initialization()
        summaries = self._get_summaries()

        def build_user_rows(profile: Block, has_evidence: Array, stored_histories: Block | None = None) -> Block:
            user_rows = Block.of_rows(profile.rows)
            if stored_histories is not None:  # z includes the stored ratings, which must not predict themselves
                stored_targets = targets(stored_histories)
                user_rows = stored_targets.to_vectors(
                    target_scale * loss.predict(stored_targets, profile.row_values, summaries)[0]
                )
            return user_rows.with_row_values(vector=profile.row_values["p"] @ rotation * has_evidence[:, None])

        profiles = self._fold_in(users) if users.has_new_histories else users.gather_stored_rows(self.profiles)
        scores_history_items = self.settings.optimizer != "als" and (users.has_new_histories or users.may_repeat)
        return profiles.map(
            build_user_rows,
            self.find_users_with_evidence(users),
            *([users.get_stored_histories()] if scores_history_items else []),
        )

    def item_side(self) -> Blocks[Block]:
        vectors = {name: values @ self.rotation for name, values in self.compute_item_vectors().items()}
        return self.data.scatter_items(**vectors | {"vector": vectors["vector"] * np.float32(self.target_scale)})

    def scorer(self) -> Scorer:
        return DenseScorer(AbsoluteLoss.damping, self.score_bounds)

    def build_similarity_join(self, side: Side) -> BlockJoin:
        """Return a join that compares users by H, or items by the cosine of their summaries."""
        if side == "items":
            left = right = self.data.scatter_items(vector=normalize_dense_rows(self.compute_item_vectors()["vector"]))
        else:
            left = self.profiles.map(lambda block: Block.of_rows(block.rows, vector=block.row_values["p"]))
            right = self.profiles.map(lambda block: Block.of_rows(block.rows, vector=block.row_values["q"]))
        return BlockJoin(left, right, DenseScorer())

    def get_tables(self) -> dict[str, ResultTable]:
        rotation = self.rotation
        memberships = self.profiles.map(
            lambda block: Block.of_rows(block.rows, vector=block.row_values["p"] @ rotation)
        )
        return build_stereotype_tables(self.data, self.compute_item_vectors()["vector"] @ rotation, memberships)

    def find_users_with_evidence(self, users: UserBatch) -> Blocks[Array]:
        return users.find_connected_users()

    def compute_item_vectors(self) -> dict[str, Array]:
        """Return the item vectors by which a user's row of P is multiplied."""
        return self.compute_collaborative_vectors()

    def compute_collaborative_vectors(self) -> dict[str, Array]:
        return self._get_loss().compute_item_vectors(self._get_summaries())

    def _fold_in(self, users: UserBatch) -> Blocks[Block]:
        if self.settings.optimizer == "als":
            confidences, solver = self._get_als_solver()
            return users.histories.map(
                lambda block: Block.of_rows(block.rows, p=solver.solve_rows(confidences(to_weight_vectors(block))))
            ).cache()
        loss = self._get_loss()
        targets = Targets.from_dataset(self.data, self.objective, self.target_scale)
        summaries = self._get_summaries()
        penalty = self.penalty
        gram = self.cached_values.get_or_compute("gram", lambda: summaries[0].T @ summaries[0])

        def fold_in(history: Block, profile: Block, stored_histories: Block) -> Block:
            new_targets = targets(history)
            stored_targets = targets(stored_histories).lookup_values(new_targets, "value", np.nan)
            new_targets = new_targets.with_entry_values(
                **new_targets.entry_values,
                own=np.nan_to_num(stored_targets),
                was_rated=np.isfinite(stored_targets).astype(np.float32),
            )
            return profile.with_row_values(
                p=loss.solve_user_factors(new_targets, profile.row_values["q"], summaries, gram, penalty)
            )

        return users.histories.map(
            fold_in, users.gather_stored_rows(self.profiles), users.get_stored_histories()
        ).cache()

    @cached
    def _get_als_solver(self) -> tuple[Confidences, UserSolver]:
        confidences = Confidences(self.data.stats.item_counts, self.confidence_scale)
        return confidences, UserSolver.from_item_factors(self._get_summaries()[0], self.penalty)

    @cached
    def _get_loss(self) -> FactorLoss:
        return _create_loss(self.task, self.data, self.data.pad_items(self.initial_item_factors), self.parameter_scale)

    @cached
    def _get_summaries(self) -> tuple[Array, ...]:
        return tuple(self.data.pad_items(summary) for summary in self.summaries)


def _find_descent_settings(values: dict[str, Any]) -> list[str]:
    """Return the names of the `values` that only gradient descent can apply."""
    return [name for name, accepted in DESCENT_SETTINGS.items() if values.get(name, accepted) != accepted]


def _initialize_factors(task: FitContext[FactorizedSettings], data: Dataset) -> tuple[float, Initialization]:
    """Return the root mean square of the targets, and the initial values of P and Q."""
    is_absolute = task.settings.normalizer == "absolute"
    is_ranking = task.objective == "ranking"
    targets = data.histories.map(Targets.from_dataset(data, task.objective)).cache()
    sum_of_squares = targets.reduce(lambda block: np.square(block.entry_values["value"], dtype=float).sum())
    target_scale = float(np.sqrt(sum_of_squares / data.pair_count)) or 1.0

    item_scales = (data.stats.item_counts[:, None] + RATER_SMOOTHING) ** (0 if is_ranking else -0.25)
    scales = (item_scales / target_scale).astype(np.float32)
    singular_values, singular_vectors = compute_randomized_svd(
        lambda basis: multiply_gram(targets, basis * scales) * scales,
        len(scales),
        task.settings.factors,
        data.settings.seed,
    )
    singular_values = np.maximum(singular_values, 1e-3 * singular_values[0] + 1e-6)
    if is_ranking:
        initialization = initialize_for_ranking(singular_values, singular_vectors, data.pair_count, is_absolute)
    else:
        initialization = initialize_for_rating(
            singular_values, singular_vectors * item_scales, data.stats.user_counts, is_absolute
        )
    initial_factors = (
        initialization.seeds @ compute_varimax_rotation(singular_vectors * singular_values)
        if is_absolute
        else initialization.seeds
    )
    return target_scale, initialization._replace(seeds=initial_factors.astype(np.float32))


def _create_loss(
    task: FitContext[FactorizedSettings],
    data: Dataset,
    initial_factors: Array,
    parameter_scale: float,
    holdout_weight: float = 1.0,
) -> FactorLoss:
    rater_counts = data.stats.rater_counts.astype(np.float32)
    is_absolute = task.settings.normalizer == "absolute"
    if task.objective == "ranking":
        return RankingLoss(
            rater_counts, initial_factors, parameter_scale, 0.0 if is_absolute else -np.inf, holdout_weight
        )
    return (AbsoluteLoss if is_absolute else FactorLoss)(rater_counts, initial_factors, parameter_scale)
