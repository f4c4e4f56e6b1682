"""Training an ensemble: the validation set decides its members, their hyperparameters and its ranker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.activity import HALF_LIVES, ItemActivity
from recsys_spark.dataset.events import filter_rated
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.validation import ValidationSet, get_validation_set
from recsys_spark.errors import SettingError, format_flag
from recsys_spark.kernels.lists import Popularity
from recsys_spark.kernels.trees import Forest
from recsys_spark.models.base import FitContext, FittedModel
from recsys_spark.models.content.by_attributes import ByAttributes
from recsys_spark.models.ensemble.candidates import CandidateGenerator, Candidates
from recsys_spark.models.ensemble.examples import RankingExamples
from recsys_spark.models.ensemble.feature_keys import index_by_stored_name
from recsys_spark.models.ensemble.features import FeatureExtractor
from recsys_spark.models.ensemble.linear import LinearRanker, Term
from recsys_spark.models.ensemble.ranker import Ranker, StoredWeights
from recsys_spark.models.ensemble.ranker_selection import RankerSelection, select_ranker
from recsys_spark.models.ensemble.ranker_training import fit_linear_ranker
from recsys_spark.models.ensemble.settings import BlendSettings, create_member_context
from recsys_spark.models.ensemble.snapshots import ItemSnapshots
from recsys_spark.models.ensemble.trend import compute_activity, compute_validation_activities, select_half_life
from recsys_spark.models.selection import fit_best_alternative, list_alternatives
from recsys_spark.models.singles import MEMBER_MODELS
from recsys_spark.settings import ModelSettings

MIN_REPORTED_REPEAT_SHARE = 0.15
MAX_LISTED_FEATURES = 8

Members = dict[str, FittedModel[Any]]


@dataclass(frozen=True)
class BlendPlan:
    """What is decided before the members are fitted on all data: by validation, or by the settings."""

    member_settings: dict[str, ModelSettings]
    weights: StoredWeights
    forest: Forest | None
    half_life: float | None  # of popularity, in days
    validation_summary: dict[str, Any] = field(default_factory=dict)


class BlendTrainer:
    """Computes the state of a `Blend` from `task`, starting from the members `member_names`."""

    def __init__(self, task: FitContext[BlendSettings], member_names: list[str]) -> None:
        if ByAttributes.name in member_names and task.data.user_attributes is None:
            raise SettingError(
                f"`members` includes {ByAttributes.name}, which needs user attributes. "
                f"Give {format_flag('user_attributes')}, or train without that member.",
                "members",
            )
        ranker = task.settings.ranker
        if ranker in MEMBER_MODELS and ranker not in member_names and task.objective == "ranking":
            raise SettingError(f"ranker={ranker} is not one of the members: {', '.join(member_names)}.", "ranker")
        self.data = task.data
        self.settings = task.settings
        self.objective = task.objective
        self.member_contexts = {name: create_member_context(task, name) for name in member_names}
        self.reads_events = self.objective == "ranking" and self.data.events is not None

    def choose_plan(self) -> BlendPlan:
        """Return the plan that the settings state, or else the best on the validation set."""
        settings = self.settings
        uses_time_decay = self.objective == "ranking" and self.data.feedback.has_timestamps
        has_half_life = uses_time_decay and not isinstance(settings.trend_half_life, str)
        plan = BlendPlan(
            member_settings={name: context.settings for name, context in self.member_contexts.items()},
            weights=settings.weights,
            forest=Forest.from_text(settings.trees) if settings.trees else None,
            half_life=float(settings.trend_half_life) if has_half_life else None,
        )
        if settings.weights:
            return plan
        if validation := get_validation_set(self.data):
            with run_log.log_stage(f"Validate the members for {self.objective}"), run_log.suspend_recording():
                return self._validate_plan(validation, plan.half_life)
        if self.objective == "ranking":
            return replace(plan, weights=_create_untrained_weights(list(self.member_contexts)))
        return plan

    def compute_item_activity(self, plan: BlendPlan) -> ItemActivity | None:
        return compute_activity(self.data, _list_half_lives(plan.half_life)) if self.reads_events else None

    def require_tree_features(self, plan: BlendPlan, activity: ItemActivity | None) -> None:
        """Raise `SettingError` if the setting `trees` reads a feature that the data does not supply."""
        if not self.settings.trees or plan.forest is None:
            return
        users = UserBatch.from_ids(self.data, Index(self.data.users.ids[:1]))
        histories = users.histories.collect()
        scores = dict.fromkeys(plan.member_settings, np.zeros(len(histories.cols), np.float32))
        max_scores = dict.fromkeys(plan.member_settings, np.zeros(1, np.float32))
        probe = Candidates(histories, scores, max_scores, histories, np.ones(1, bool), users.get_events().collect())
        snapshots = ItemSnapshots([Popularity.from_values(self.data.stats.popularity)], [activity] if activity else [])
        extractor = FeatureExtractor.from_dataset(self.data, self.objective, snapshots, plan.forest.feature_names)
        available = index_by_stored_name(extractor.with_users(users).extract_features(probe))
        if missing := sorted(set(plan.forest.feature_names) - set(available)):
            raise SettingError(
                "The setting `trees` (from choices.toml) needs features that this data lacks: "
                f"{', '.join(missing[:MAX_LISTED_FEATURES])}. Give the attribute columns, event types and timestamps "
                "that it was trained with, or train without that config file.",
                "trees",
            )

    def fit_members(self, plan: BlendPlan) -> Members:
        """Fit the members of `plan` on all data, and precompute their profiles."""

        def fit_member(name: str) -> FittedModel[Any]:
            context = replace(self.member_contexts[name], settings=plan.member_settings[name])
            return (
                MEMBER_MODELS[name].fit(replace(context, settings=list_alternatives(context)[0])).precompute_profiles()
            )

        members = self.data.engine.map_in_parallel(fit_member, plan.member_settings)
        return dict(zip(plan.member_settings, members, strict=True))

    def log_plan(self, plan: BlendPlan) -> None:
        summary = plan.validation_summary
        names = list(plan.member_settings)
        run_log.record_fact("blend", self.objective, summary | {"members": names, "trend_half_life": plan.half_life})
        description = ", ".join(names)
        if ndcg := summary.get("ndcg"):
            figures = ", ".join(f"{name} {value:.4f}" for name, value in ndcg.items())
            run_log.log.info("nDCG on the validation set: %s", figures)
            run_log.log.info("Recall of candidate generation: %.1f%%", 100 * summary["candidate_recall"])
            description += f"; ranker: {summary['ranker']}"
        if plan.half_life:
            description += f"; popularity half-life: {plan.half_life:g} days"
        run_log.log.info("Members for %s: %s", self.objective, description)
        if (repeat_share := summary.get("hidden_repeats", 0)) >= MIN_REPORTED_REPEAT_SHARE:
            run_log.log.warning(
                f"{repeat_share:.0%} of the validation targets were repeats, which `seen` excludes from the lists. "
                "To allow items from a user's history, set seen=[]."
            )

    def _validate_plan(self, validation: ValidationSet, half_life: float | None) -> BlendPlan:
        def fit_member(name: str) -> FittedModel[Any]:
            return fit_best_alternative(MEMBER_MODELS[name], self.member_contexts[name], validation)

        fitted_members = self.data.engine.map_in_parallel(fit_member, self.member_contexts)
        members = dict(zip(self.member_contexts, fitted_members, strict=True))
        is_split_by_time = len(validation.snapshot_times) > 0
        if self.reads_events:
            activities = compute_validation_activities(self.data, validation, _list_half_lives(half_life))
            if self.settings.trend_half_life == "auto" and is_split_by_time:
                half_life = select_half_life(validation, activities, self.data.feedback.reference_time or 0.0)
            snapshots = ItemSnapshots.from_activities(activities, half_life, validation.snapshot_indices)
        else:
            snapshots = ItemSnapshots([Popularity.from_values(validation.training.stats.popularity)])
        (ranker, kind, ndcg), recall = self._fit_ranker(members, validation, snapshots)
        summary: dict[str, Any] = {"ranker": kind, "ndcg": {name: round(value, 4) for name, value in ndcg.items()}}
        if recall is not None:
            summary["candidate_recall"] = round(recall, 4)
        if self.objective == "ranking" and is_split_by_time:
            summary["hidden_repeats"] = round(validation.compute_repeat_share(), 3)
        member_settings = {name: members[name].settings for name in ranker.linear.members}
        return BlendPlan(member_settings, ranker.to_stored_weights(), ranker.forest, half_life, summary)

    def _fit_ranker(
        self, members: Members, validation: ValidationSet, snapshots: ItemSnapshots
    ) -> tuple[RankerSelection, float | None]:
        """Return the ranker and, for ranking, the share of the targets' relevance that is among the candidates."""
        is_ranking = self.objective == "ranking"
        users = validation.users
        count = self.settings.offered
        needs_events = self.reads_events and (self.data.settings.seen != "all" or self.data.feedback.has_timestamps)
        generator = CandidateGenerator(members, users, snapshots, is_ranking, needs_events)
        extractor = FeatureExtractor.from_dataset(validation.training, self.objective, snapshots).with_users(users)
        member_lists = generator.retrieve_member_lists(count, validation.get_masks()) if is_ranking else {}
        generator.use_as_unfiltered_lists(member_lists)

        def collect_examples(cold_start: bool) -> RankingExamples:
            if is_ranking:
                targets = validation.get_gains(cold_start)
                masks = validation.get_masks(cold_start)
                lists = generator.retrieve_member_lists(count, masks) if cold_start else member_lists
                pairs = generator.merge_candidates(lists, count, masks)
            else:
                is_selected = validation.is_cold_item[validation.targets.cols] == cold_start
                ratings = filter_rated(validation.targets.filter_entries(is_selected))
                targets = ratings.to_vectors(ratings.entry_values["rating"])
                pairs = self.data.engine.scatter_block(targets.with_entry_values(), users.layout)
            candidates = generator.score_candidates(pairs)
            return RankingExamples.from_candidates(candidates, extractor, targets, self.data.settings.seed)

        linear = LinearRanker.from_members(members, self.objective)
        examples = collect_examples(cold_start=False)
        has_cold_start = linear.content_members and validation.is_cold_item.any()
        cold_examples = collect_examples(cold_start=True) if has_cold_start else None
        linear = fit_linear_ranker(linear, examples, cold_examples, drop_members=self.settings.members == "auto")
        del cold_examples  # Frees their features before the trees are fitted.
        if not is_ranking or not len(examples.lists.cols):
            return RankerSelection(Ranker(linear), "linear", {}), None
        member_ndcg = {name: validation.compute_ndcg(lists.collect()) for name, lists in member_lists.items()}
        recall = examples.lists.entry_values["target"].sum() / (validation.get_gains().entry_values["value"].sum() or 1)
        return select_ranker(linear, examples, validation, self.settings.ranker, member_ndcg), float(recall)


def _list_half_lives(half_life: float | None) -> list[float]:
    return sorted({*HALF_LIVES, half_life or HALF_LIVES[0]})


def _create_untrained_weights(members: list[str]) -> StoredWeights:
    """Return weights for data too small to learn from: equal for all members, but repeat purchases rank first."""
    weights = {Term(name, "share", "all"): float(len(members) if name == "buy-again" else 1) for name in members}
    weights |= {Term(name, "log", "all"): 0.0 for name in members}
    return Ranker(LinearRanker(members, [], [], False, weights)).to_stored_weights()
