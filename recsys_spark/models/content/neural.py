"""A neural content-based model. See optimization/network.py for the network and its loss."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.splits import HoldoutSplit, hold_out_random_items
from recsys_spark.dataset.targets import Targets, to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block, divide_or_zero
from recsys_spark.kernels.dense import DenseScorer
from recsys_spark.kernels.factors import compute_entry_dots, multiply_dense, normalize_dense_rows
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Explainer
from recsys_spark.models.base import FitContext, ScoringContext
from recsys_spark.models.content.base import ContentModel, ContentSettings
from recsys_spark.optimization.descent import GradientSettings, GradientTrainer, TrainingProblem
from recsys_spark.optimization.loss import Examples
from recsys_spark.optimization.network import Network, OutputLoss, forward
from recsys_spark.optimization.optimizers import Params
from recsys_spark.optimization.ridge import multiply_blocks, multiply_gram, multiply_transposed_blocks
from recsys_spark.optimization.svd import compute_randomized_svd
from recsys_spark.settings import PositiveInt, Side, define_setting

FINAL_STEPS = 2
MAX_ACTIVATIONS = 2**24  # items × hidden units, which each step sends to the tasks and back
MAX_AUTO_UNITS = 512
MIN_AUTO_UNITS = 32


class NeuralSettings(GradientSettings, ContentSettings):
    hidden: Annotated[int, Field(ge=2, le=4096)] | Literal["auto"] = define_setting(
        "auto", "The number of hidden units; `auto` derives it from the catalog size."
    )
    input_terms: PositiveInt = define_setting(
        20_000, "The number of most frequent terms that are inputs of the network."
    )

    by_objective = {"ranking": {"steps": 20, "learning_rate": 0.02}}
    ranges = {"hidden": (32, 512), "learning_rate": (0.005, 0.1)}

    def estimate_row_bytes(self, side: Side) -> int:
        return max(super().estimate_row_bytes(side), 8 * MAX_AUTO_UNITS)


class Neural(ContentModel[NeuralSettings]):
    """Neural content-based model: a shared hidden layer over item text, with output weights for each user."""

    name = "neural"
    Settings = NeuralSettings

    term_indices: Array  # the input terms of the network
    weights: Array
    bias: Array
    inverse: Array  # the inverse of the regularized Gram matrix of the items

    @classmethod
    def fit(cls, task: FitContext[NeuralSettings]) -> Self:
        if task.objective == "rating":  # rating prediction does not use the network
            empty = np.empty(0)
            return cls(task=task, term_indices=empty, weights=empty, bias=empty, inverse=empty).calibrate_gain()
        data = task.data
        settings = task.settings
        is_rated = task.data.stats.item_counts > 0
        term_indices = data.text.select_frequent_terms(settings.input_terms)
        texts = data.text.compute_unit_vectors(term_indices).cache()
        auto_units = np.clip(
            min(MAX_ACTIVATIONS // len(data.items), len(data.items) // 32), MIN_AUTO_UNITS, MAX_AUTO_UNITS
        )
        hidden_units = int(auto_units) if settings.hidden == "auto" else settings.hidden
        penalty = np.count_nonzero(is_rated) / hidden_units / 2 if settings.penalty == "auto" else settings.penalty
        # Hold out entire items, since the network is meant for cold-start items.
        split = hold_out_random_items(data) if settings.early_stopping else None
        initial_params = _initialize_params(split.training if split else data, texts, len(term_indices), hidden_units)

        def build_problem(dataset: Dataset, holdout: HoldoutSplit | None = None) -> TrainingProblem[Examples]:
            is_fitted = dataset.stats.item_counts > 0
            network = Network(initial_params, texts, is_fitted, is_rated & ~is_fitted, penalty)
            examples = dataset.histories.map(
                Targets.from_dataset(dataset, "ranking").build_examples, *([holdout.held_out] if holdout else [])
            )
            return TrainingProblem(
                OutputLoss(),
                examples.cache(),
                len(data.items),
                dataset.pair_count,
                holdout.held_out_count if holdout else 0,
                network,
            )

        trainer = GradientTrainer(f"{cls.name} for ranking", settings, data.settings.seed)
        schedule = [(settings.learning_rate, penalty)] * settings.steps
        state = None
        if split:
            state = trainer.train_with_early_stopping(build_problem(split.training, split), schedule)[1]
            schedule = schedule[:FINAL_STEPS]
        final_problem = build_problem(data)
        params = trainer.run_schedule(final_problem, schedule, state).shared.params
        inverse = final_problem.shared.compute_context(params, ()).inverse
        return cls(
            task=task, term_indices=term_indices, weights=params["weights"], bias=params["bias"], inverse=inverse
        )

    def compute_profiles(self, users: UserBatch) -> Blocks[Block]:
        if self.objective == "rating":
            return super().compute_profiles(users)
        solved_vectors = self.cached_values.get_or_compute(
            "solved", lambda: self.get_item_vectors().collect().row_values["vector"] @ self.inverse
        )
        return users.histories.map(
            lambda block: Block.of_rows(
                block.rows, vector=multiply_dense(block, block.entry_values["weight"], solved_vectors)
            )
        )

    def compute_item_vectors(self) -> Blocks[Block]:
        params = {"weights": self.weights, "bias": self.bias}
        return self.data.text.compute_unit_vectors(self.term_indices).map(lambda block: forward(block, params))

    def scorer(self) -> Scorer:
        return DenseScorer() if self.objective == "ranking" else super().scorer()

    def build_explainer(self, context: ScoringContext) -> Explainer:
        """Return an explainer by term: u·h = Σ x(t)·(u·W(t)) / length + u·b / length.

        The bias term is attributed to the length column.
        """
        if self.objective == "rating":
            return super().build_explainer(context)
        term_indices = self.term_indices
        weights = self.weights
        bias = self.bias
        length_column = len(self.data.text.terms)

        def compute_contributions(users: Block, items: Block, item_indices: Array) -> Block:
            texts = replace(items.take_rows(item_indices), rows=users.rows)
            vectors = (
                users.row_values["vector"] * divide_or_zero(texts.lengths > 0, texts.row_values["length"])[:, None]
            )
            by_term = texts.to_vectors(texts.entry_values["value"] * compute_entry_dots(texts, vectors, weights))
            by_bias = Block.from_dense(users.rows, vectors @ bias[:, None], np.array([length_column]))
            return Block.merge_entries(users.rows, [by_term.remap_columns(term_indices), by_bias])

        def build_text_vectors() -> Blocks[Block]:
            return self.data.text.compute_unit_vectors(term_indices).map(
                lambda text, hidden: text.with_row_values(length=hidden.row_values["length"]), self.get_item_vectors()
            )

        return (
            self.get_join(context).left,
            self.cached_values.get_or_compute("texts", build_text_vectors),
            compute_contributions,
        )

    def build_similarity_join(self, side: Side) -> BlockJoin:
        if self.objective == "rating":
            return super().build_similarity_join(side)
        rows = self.get_item_vectors() if side == "items" else self.get_all_profiles()
        unit_vectors = rows.map(
            lambda block: block.with_row_values(vector=normalize_dense_rows(block.row_values["vector"]))
        ).cache()
        return BlockJoin(unit_vectors, unit_vectors, DenseScorer())

    def get_tables(self) -> dict[str, ResultTable]:
        return {"item_vectors": super().get_tables()["item_vectors"]}


def _initialize_params(data: Dataset, texts: Blocks[Block], term_count: int, hidden_units: int) -> Params:
    """Initialize W with the top singular vectors of the users' histories in term space."""
    histories = data.histories.map(lambda block: to_weight_vectors(block).normalize_rows())
    term_count = max(term_count, 1)
    project_items = partial(multiply_blocks, texts, count=len(data.items))

    def multiply_by_gram(basis: Array) -> Array:
        return multiply_transposed_blocks(texts, multiply_gram(histories, project_items(basis)), term_count)

    weights = compute_randomized_svd(
        multiply_by_gram, term_count, hidden_units - 1, data.settings.seed, iteration_count=3
    )[1]
    weights = np.pad(weights, [(0, 0), (0, 1)]).astype(np.float32)
    bias = np.zeros(weights.shape[1], np.float32)  # one unit is constant, so that h keeps some of the text's length
    bias[-1] = 1.2 * np.linalg.norm(project_items(weights), axis=1).mean()
    return {"weights": weights, "bias": bias}
