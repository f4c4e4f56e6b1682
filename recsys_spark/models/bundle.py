"""The result of training: the prepared dataset, and one fitted model for each objective."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from recsys_spark import run_log
from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.corpus import TextCorpus
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.wording import describe_feedback
from recsys_spark.dataset.items import ItemFeatures
from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.preparation import add_recent_events
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.stored_rules import StoredRule
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Block
from recsys_spark.models.base import FitContext, FittedModel
from recsys_spark.models.content.by_attributes import ByAttributes
from recsys_spark.models.selection import resolve_auto_settings
from recsys_spark.settings import ModelSettings, Objective, Settings

# In days. Up to this popularity half-life, cold-start lists follow the trend in addition to user attributes.
MAX_TREND_HALF_LIFE = 7

BlocksFunction = Callable[[Blocks[Any]], Blocks[Any]]


@dataclass(frozen=True, eq=False)
class ModelBundle(Cacheable):
    data: Dataset
    models: dict[Objective, FittedModel[Any]]
    cold_start_model: FittedModel[Any] | None = None  # scores users who have attributes and no history
    rules: Mapping[str, StoredRule] = field(default_factory=dict)  # by purpose; they apply to every list

    @classmethod
    def fit(
        cls, model: type[FittedModel[Any]], data: Dataset, settings: Mapping[Objective, ModelSettings]
    ) -> ModelBundle:
        """Train `model` on `data` with the `settings` of each objective. Equal settings may share one model.

        Raise SettingError if rating prediction is requested and `data` has no ratings.
        """
        requested_objective = data.settings.objective
        if not data.feedback.has_ratings and (requested_objective == "rating" or data.settings.rank_by == "prediction"):
            raise SettingError(
                f"This data has {describe_feedback(data.feedback)} feedback, so there are no ratings to predict. "
                "Leave out objective=rating and rank_by=prediction, or set feedback=ratings.",
                "objective",
            )
        is_shared = settings["rating"] == settings["ranking"] and model.Settings.shares_model_across_objectives
        objectives = data.objectives[:1] if is_shared else data.objectives

        def fit_objective(objective: Objective) -> FittedModel[Any]:
            with run_log.log_stage(f"Fit {model.name} for {objective}"):
                task = FitContext(data, settings[objective], objective, objective == "rating")
                return model.fit(resolve_auto_settings(model, task)).precompute_profiles()

        models = dict(zip(objectives, data.engine.map_in_parallel(fit_objective, objectives), strict=True))
        bundle = cls.from_models(data, models, data.objectives)
        if data.user_attributes:
            cold_start_model = ByAttributes.fit(FitContext(data, ModelSettings(), "ranking"))
            if (bundle.primary_model.popularity_half_life or np.inf) <= MAX_TREND_HALF_LIFE:
                cold_start_model = replace(
                    cold_start_model, base_popularity=bundle.primary_model.get_popularity().values
                )
            bundle = replace(bundle, cold_start_model=cold_start_model)
        return bundle.with_data(replace(data, guest_events=None)).copy_without_cache()

    @classmethod
    def from_models(
        cls, data: Dataset, models: Mapping[Objective, FittedModel[Any]], objectives: Iterable[Objective]
    ) -> ModelBundle:
        """Return a bundle for `objectives`. One that is missing from `models` reuses the rating model."""
        return cls(
            data,
            {
                objective: models.get(objective) or models["rating"].with_task(predicts_ratings=False)
                for objective in objectives
            },
        )

    @property
    def settings(self) -> Settings:
        return self.data.settings

    @property
    def primary_model(self) -> FittedModel[Any]:
        """The ranking model, or else the rating model used for ranking."""
        return self.models.get("ranking") or _rank_by_rating(self.models["rating"])

    @property
    def rating_model(self) -> FittedModel[Any]:
        if "rating" not in self.models:
            cause = (
                "with objective=ranking"
                if self.data.feedback.has_ratings
                else f"on {describe_feedback(self.data.feedback)} feedback"
            )
            raise SettingError(
                f"This model cannot predict ratings: it was trained {cause}. Train on ratings, with objective=both.",
                "objective",
            )
        return self.models["rating"]

    def get_tables(self) -> dict[str, ResultTable]:
        """Return the tables of the ranking model, or else those of the rating model."""
        return self.primary_model.get_tables() or (
            self.models["rating"].get_tables() if "rating" in self.models else {}
        )

    def with_data(self, data: Dataset) -> ModelBundle:
        models = {objective: model.with_task(data=data) for objective, model in self.models.items()}
        return ModelBundle(
            data, models, self.cold_start_model and self.cold_start_model.with_task(data=data), self.rules
        )

    def drop_rules(self, purposes: Collection[str]) -> ModelBundle:
        """Return a copy without the stored rules of `purposes`."""
        return replace(self, rules={purpose: rule for purpose, rule in self.rules.items() if purpose not in purposes})

    def with_recent(self, rows: Rows) -> ModelBundle:
        """Return a copy that includes the items of `rows` and their recent activity.

        The rows are added to the users' histories by each request.
        """
        data, recent = add_recent_events(self.data, rows)
        extended = self.with_data(data)
        return replace(
            extended, models={objective: model.with_recent(recent) for objective, model in extended.models.items()}
        )

    def copy_without_cache(self) -> ModelBundle:
        """Return a copy with an empty cache, so that what it caches is released together with it."""
        return self.move_to_engine(self.data.engine)

    def move_to_engine(self, engine: Engine) -> ModelBundle:
        """Return a copy whose blocks are held by `engine`."""
        data = replace(self.data, partitioning=replace(self.data.partitioning, engine=engine))
        return replace(self, data=data).map_blocks(engine.import_blocks)

    def repartition(self, partitioning: Partitioning) -> ModelBundle:
        """Return a copy of this in-memory bundle whose blocks have the layouts of `partitioning`."""
        data = self.data
        layouts = {
            "users": partitioning.create_layout(data.user_entry_counts),
            "items": partitioning.create_layout(data.item_entry_counts, "items"),
        }

        def repartition_blocks(blocks: Blocks[Block]) -> Blocks[Block]:
            return partitioning.engine.scatter_block(blocks.collect(), layouts[blocks.layout.side or "items"])

        return replace(self, data=replace(data, partitioning=partitioning)).map_blocks(repartition_blocks)

    def map_blocks(self, function: BlocksFunction) -> ModelBundle:
        """Return a copy in which `function` has replaced each `Blocks` of the dataset and of the models."""
        return replace(self, models=_map_blocks(self.models, function)).with_data(_map_blocks(self.data, function))


@cached
def _rank_by_rating(model: FittedModel[Any]) -> FittedModel[Any]:
    return model.with_task(predicts_ratings=False)


def _map_blocks(value: Any, function: BlocksFunction) -> Any:
    if isinstance(value, Blocks):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_blocks(member, function) for key, member in value.items()}
    if isinstance(value, Dataset | ItemFeatures | TextCorpus | FittedModel):
        return replace(
            value,
            **{attribute.name: _map_blocks(getattr(value, attribute.name), function) for attribute in fields(value)},
        )
    return value
