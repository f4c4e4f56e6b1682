"""Learned user similarity: the matrix H over each user's candidate neighbors, initialized with the kNN similarity."""

from __future__ import annotations

from dataclasses import replace

from typing_extensions import Self

from recsys_spark.dataset.splits import HoldoutSplit, hold_out_random_pairs
from recsys_spark.dataset.targets import Targets
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import map_with_referenced_rows
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FitContext, select_stored_neighbors
from recsys_spark.models.collaborative.knn import RATING_DEFAULTS, KNNSettings, UserKNN
from recsys_spark.models.collaborative.search import NeighborSearch
from recsys_spark.optimization.descent import GradientSettings, GradientTrainer, Schedule, TrainingProblem
from recsys_spark.optimization.matrix_loss import MatrixLoss, NeighborExamples
from recsys_spark.settings import Side

DEFAULT_PENALTIES = {"adam": 10.0, "sign": 0.1}  # `sign` applies it per example; early stopping also regularizes


class LearnedSettings(GradientSettings, KNNSettings):
    by_objective = {
        "rating": RATING_DEFAULTS | {"learning_rate": 0.003, "steps": 30},
        "ranking": {"neighbors": 100, "learning_rate": 0.003, "steps": 30},
    }
    ranges = {"neighbors": (20, 300), "learning_rate": (0.0005, 0.02), "penalty": (0.1, 100.0)}
    shares_model_across_objectives = False


class LearnedSimilarity(UserKNN):
    """User-based collaborative filtering with neighbor weights learned by gradient descent."""

    name = "learned-similarity"
    Settings = LearnedSettings

    task: FitContext[LearnedSettings]
    schedule: Schedule

    @classmethod
    def fit(cls, task: FitContext[LearnedSettings]) -> Self:
        settings = task.settings
        data = task.data
        penalty = DEFAULT_PENALTIES[settings.optimizer] if settings.penalty == "auto" else settings.penalty
        schedule = [(settings.learning_rate, penalty)] * settings.steps
        trainer = GradientTrainer(f"{cls.name} for {task.objective}", settings, data.settings.seed)
        if settings.early_stopping and (split := hold_out_random_pairs(data)):
            # Search the training split again: neighbors from all rows would leak the held-out ratings.
            training_task = replace(task, data=split.training)
            problem = _build_problem(training_task, UserBatch.from_dataset(split.training), split)
            step_count = trainer.train_with_early_stopping(problem, schedule)[0]
            schedule = schedule[:step_count]
            del problem  # the final training must not keep these examples alive
        return cls(
            task=task,
            schedule=schedule,
            profiles=_train_similarities(trainer, _build_problem(task, UserBatch.from_dataset(data)), schedule),
        )

    def compute_profiles(self, users: UserBatch) -> Blocks[Block]:
        trainer = GradientTrainer(
            f"{self.name} for {self.objective}, new histories", self.task.settings, self.data.settings.seed
        )
        return _train_similarities(
            trainer, _build_problem(self.task, users, search=self.get_search("users")), self.schedule
        )

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        return (
            super().find_similar(side, k, masks)
            if side == "items"
            else select_stored_neighbors(self.get_all_profiles(), k, masks)
        )


def _train_similarities(
    trainer: GradientTrainer, problem: TrainingProblem[NeighborExamples], schedule: Schedule
) -> Blocks[Block]:
    learned_params = trainer.run_schedule(problem, schedule).params
    return problem.examples.map(
        lambda examples, params: examples.neighbors.to_vectors(params["h"]), learned_params
    ).checkpoint()


def _build_problem(
    task: FitContext[LearnedSettings],
    users: UserBatch,
    split: HoldoutSplit | None = None,
    search: NeighborSearch | None = None,
) -> TrainingProblem[NeighborExamples]:
    data = task.data
    targets = Targets.from_dataset(task.data, task.objective)

    def build_examples(
        neighbor_histories: Block, neighbor_weights: Block, histories: Block, held_out: Block | None = None
    ) -> NeighborExamples:
        return NeighborExamples(
            *targets.build_examples(histories, held_out), neighbor_weights, targets(neighbor_histories)
        )

    neighbors = (
        (search or NeighborSearch(data, task.settings, "users")).find_user_neighbors(users).map(Block.sort_columns)
    )
    training_examples = map_with_referenced_rows(
        data.histories, build_examples, neighbors, users.histories, *([split.held_out] if split else [])
    )
    loss = MatrixLoss(
        len(data.items), task.objective == "ranking", task.settings.damping, split.ratio if split else 1.0
    )
    return TrainingProblem(
        loss, training_examples.cache(), len(data.items), data.pair_count, split.held_out_count if split else 0
    )
