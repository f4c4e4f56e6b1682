"""The fitted ensemble: candidate generation, feature extraction and ranking, in that order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.activity import ItemActivity
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.preparation import RecentEvents
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import Popularity
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import UNBOUNDED
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.kernels.trees import Forest
from recsys_spark.models.base import FitContext, FittedModel, Reasons, ScoringContext
from recsys_spark.models.ensemble.candidates import CandidateGenerator, Candidates
from recsys_spark.models.ensemble.features import FeatureExtractor
from recsys_spark.models.ensemble.linear import LinearRanker
from recsys_spark.models.ensemble.ranker import Ranker, StoredWeights
from recsys_spark.models.ensemble.reasons import combine_reasons
from recsys_spark.models.ensemble.settings import BlendSettings, create_member_context
from recsys_spark.models.ensemble.snapshots import ItemSnapshots
from recsys_spark.models.ensemble.trainer import BlendTrainer
from recsys_spark.models.selection import get_changed_settings
from recsys_spark.models.singles import SINGLE_MODELS
from recsys_spark.settings import ModelSettings, Side


class Blend(FittedModel[BlendSettings]):
    """A two-stage ensemble: the listed models generate candidates, and a learned ranker orders them."""

    name = "blend"
    Settings: ClassVar[type[ModelSettings]] = BlendSettings
    item_feature_kinds = ("text", "vectors", "attributes")
    uses_timestamps = True
    default_relation = "substitutes"
    member_classes = SINGLE_MODELS

    members: dict[str, FittedModel[Any]]
    weights: StoredWeights
    half_life: float | None = None  # of popularity, in days
    trend: Array | None = None  # each item's popularity under `half_life`
    activity: ItemActivity | None = None
    forest: Forest | None = None
    validation_summary: dict[str, Any] = field(default_factory=dict)  # the ranker's kind, and the nDCG of all tried

    @classmethod
    def select_members(cls, task: FitContext[BlendSettings]) -> list[str]:
        """Return the names of the members that training starts from."""
        if task.settings.members == "auto":
            raise SettingError("members=auto is the model `auto`. Choose that model, or list the members.", "members")
        return task.settings.members

    @classmethod
    def fit(cls, task: FitContext[BlendSettings]) -> Self:
        trainer = BlendTrainer(task, cls.select_members(task))
        plan = trainer.choose_plan()
        activity = trainer.compute_item_activity(plan)
        trainer.require_tree_features(plan, activity)
        members = trainer.fit_members(plan)
        trainer.log_plan(plan)
        return cls(
            task=task,
            members=members,
            weights=plan.weights,
            half_life=plan.half_life,
            forest=plan.forest,
            validation_summary=plan.validation_summary,
        )._with_activity(activity)

    @property
    def popularity_half_life(self) -> float | None:
        return self.half_life

    @property
    def scores_are_probabilities(self) -> bool:
        return self._get_ranker().calibration is not None

    @property
    def stable_length(self) -> int:
        return self.settings.offered

    def retrieve_top_k(self, context: ScoringContext, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        generator = self._get_generator(context)
        count = max(k, self.settings.offered)
        filter_seen = make_seen_filter(self.data.feedback, self.data.settings.seen)
        has_list_rules = masks.reduce(
            lambda mask, histories: not mask.has_only_exclusions(filter_seen(histories)), context.users.histories
        )
        member_lists = generator.retrieve_member_lists(count, masks)
        if not has_list_rules:
            generator.use_as_unfiltered_lists(member_lists)
        scored = self.score_pairs(context, generator.merge_candidates(member_lists, count, masks))
        return scored.map(lambda block, mask: select_top_k(block, k, mask), masks)

    def score_pairs(self, context: ScoringContext, pairs: Blocks[Block]) -> Blocks[Block]:
        ranker = self._get_ranker()
        extractor = self._get_extractor().with_users(context.users)
        bounds = self.data.feedback.scale if self.task.predicts_ratings else UNBOUNDED

        def score_block(candidates: Candidates) -> Block:
            slices = [
                ranker.score_candidates(part, extractor.extract_features(part)) for part in candidates.iter_slices()
            ]
            scored = Block.stack_rows(slices)
            if bounds is UNBOUNDED:
                return scored
            return scored.with_entry_values(
                **scored.entry_values | {"value": np.clip(scored.entry_values["value"], *bounds)}
            )

        return self._get_generator(context).score_candidates(pairs).map(score_block)

    def explain_pairs(
        self, context: ScoringContext, pairs: Blocks[Block], max_reasons: int | None = None
    ) -> Blocks[Reasons]:
        generator = self._get_generator(context)
        ranker = self._get_ranker()
        extractor = self._get_extractor().with_users(context.users)
        names = list(self.members)

        has_durations = self.data.has_durations

        def explain_block(candidates: Candidates, *member_reasons: Reasons) -> Reasons:
            features = extractor.extract_features(candidates)
            reasons_by_member = dict(zip(names, member_reasons, strict=True))
            return combine_reasons(
                extractor.feedback, has_durations, ranker.compute_contributions(features), features, reasons_by_member
            )

        candidates = generator.score_candidates(pairs)
        return candidates.map(
            explain_block, *(member.explain_pairs(pairs, max_reasons) for member in generator.contexts.values())
        )

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        knn = self.members.get(f"{side.removesuffix('s')}-knn")
        return knn.find_similar(side, k, masks) if knn else super().find_similar(side, k, masks)

    @cached
    def get_popularity(self) -> Popularity:
        values = self.data.stats.popularity if self.trend is None else self.data.pad_items(self.trend)
        return Popularity.from_values(values)

    def get_tables(self) -> dict[str, ResultTable]:
        """Return the tables of the first member with latent factors or classes."""
        latent_members = (model for model in self.members.values() if getattr(model, "reason_kind", "") == "stereotype")
        return next((model.get_tables() for model in latent_members), {})

    def get_members(self) -> Mapping[str, FittedModel[Any]]:
        return self.members

    def get_choices(self) -> dict[str, Any]:
        trees = {"trees": self.forest.to_text()} if self.forest else {}
        return self.get_structure() | {"weights": self.weights} | trees

    def get_structure(self) -> dict[str, Any]:
        structure: dict[str, Any] = {"members": list(self.members), "trend_half_life": self.half_life or "none"}
        if "ranker" in self.validation_summary:
            structure["ranker"] = self.validation_summary["ranker"]
        for name, member in self.members.items():
            if changed := get_changed_settings(create_member_context(self.task, name).settings, member.settings):
                structure[name] = changed
        return structure

    def get_validation_summary(self) -> dict[str, Any]:
        return self.validation_summary | {"members": list(self.members)}

    def with_recent(self, recent: RecentEvents) -> Self:
        if self.activity is None:
            return self
        item_count = len(self.data.items)
        activity = self.activity.pad_items(item_count)
        arguments = (self.data.feedback, item_count, recent.reference_time, activity.half_lives)
        if recent.user_events:
            activity += ItemActivity.from_events(recent.user_events, *arguments)
        if recent.guest_events:
            activity += ItemActivity.from_events(recent.guest_events, *arguments).without_user_counts()
        return self._with_activity(activity)

    def with_task(self, **changes: Any) -> Self:
        data = changes.get("data", self.data)
        members = {name: member.with_task(data=data) for name, member in self.members.items()}
        return replace(super().with_task(**changes), members=members)

    def _with_activity(self, activity: ItemActivity | None) -> Self:
        trend = activity.get_popularity(self.half_life) if activity and self.half_life else None
        return replace(self, activity=activity, trend=trend)

    def _get_generator(self, context: ScoringContext) -> CandidateGenerator:
        def create_generator() -> CandidateGenerator:
            ranker = self._get_ranker()
            needs_max_scores = self.objective == "ranking" and ranker.needs_max_scores
            # Every audience scores the stored users. On Spark, the cache would hold executor memory after the call.
            is_reusable = context.users.is_stored_state_of(self.data) and isinstance(self.data.engine, MemoryEngine)
            return CandidateGenerator(
                self.members,
                context.users,
                self._get_snapshots(),
                needs_max_scores,
                ranker.needs_events,
                self.cached_values if is_reusable else None,
            )

        return context.cached_values.get_or_compute("candidate generator", create_generator)

    @cached
    def _get_snapshots(self) -> ItemSnapshots:
        if self.activity is None:
            return ItemSnapshots([self.get_popularity()])
        return ItemSnapshots.from_activities([self.activity.pad_items(len(self.data.items))], self.half_life)

    @cached
    def _get_extractor(self) -> FeatureExtractor:
        stored_names = self.forest.feature_names if self.forest else []
        return FeatureExtractor.from_dataset(self.data, self.objective, self._get_snapshots(), stored_names)

    @cached
    def _get_ranker(self) -> Ranker:
        return Ranker.from_stored_weights(
            LinearRanker.from_members(self.members, self.objective), self.weights, self.forest
        )
