"""The base class of fitted models: the immutable state learned for one objective, and the scoring interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from typing_extensions import Self, dataclass_transform

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.preparation import RecentEvents
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.lists import Popularity
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.settings import DEFAULT_LIST_LENGTH, ModelSettings, Objective, Relation, Side

S = TypeVar("S", bound=ModelSettings, covariant=True)


@dataclass(frozen=True)
class FitContext(Generic[S]):
    """The training data, hyperparameters and objective of one model."""

    data: Dataset
    settings: S
    objective: Objective
    predicts_ratings: bool = False  # whether scores are ratings; a rating model can also rank


class Reason(NamedTuple):
    """One additive contribution to a score."""

    kind: str
    reason: Any  # such as the id of a neighbor or an item
    share: float


Reasons = list[list[Reason]]  # for each entry of a block
REST = "rest"


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True)
class Frozen:
    """Subclasses are frozen dataclasses."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, eq=False, kw_only=True, repr=False)(cls)


class FittedModel(Frozen, Cacheable, Generic[S]):
    """A trained model. A subclass's fields are its saved state, and its docstring's first line is shown to users."""

    name: ClassVar[str]
    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    item_feature_kinds: ClassVar[tuple[str, ...]] = ()  # of the item table: "text", "vectors" or "attributes"
    fallback_source: ClassVar[str] = "fallback"  # the `source` of rows that come from popularity or the baseline
    uses_timestamps: ClassVar[bool] = False  # whether lists depend on timestamps, which must then be unambiguous
    default_seen: ClassVar[str] = "all"  # the default of the setting `seen`
    default_relation: ClassVar[Relation | None] = None  # of similar items; None for `find_similar`
    member_classes: ClassVar[Mapping[str, type[FittedModel[Any]]]] = {}  # the models whose settings it also accepts

    task: FitContext[S]

    @classmethod
    def fit(cls, task: FitContext[Any]) -> Self:
        """Train on `task.data` and return the fitted model."""
        return cls(task=task)

    @classmethod
    def fit_alternatives(cls, task: FitContext[Any], alternatives: Sequence[Any]) -> list[Self]:
        """Return a fitted model for each of the settings in `alternatives`."""
        return [cls.fit(replace(task, settings=settings)) for settings in alternatives]

    @property
    def data(self) -> Dataset:
        return self.task.data

    @property
    def settings(self) -> S:
        return self.task.settings

    @property
    def objective(self) -> Objective:
        return self.task.objective

    @property
    def uses_negative_feedback(self) -> bool:
        """Whether dislikes can lower this model's ranking scores."""
        return self.data.feedback.has_negative_events

    @property
    def popularity_half_life(self) -> float | None:
        """The half-life in days that the model itself chose for `get_popularity`, if any."""
        return None

    @property
    def scores_are_probabilities(self) -> bool:
        """Whether a score is the probability that the user chooses the item, given that they return."""
        return False

    @property
    def stable_length(self) -> int | None:
        """The first `k` to retrieve, if a longer result of `retrieve_top_k` may start differently; else None."""
        return DEFAULT_LIST_LENGTH if self.data.feedback.has_negative_events else None

    def create_context(self, users: UserBatch) -> ScoringContext:
        """Return the context through which one request scores `users`."""
        return ScoringContext(self, users)

    def cache_user_side(self, context: ScoringContext) -> None:
        """Materialize what the model derives from the users of `context`, which will be scored several times."""

    def retrieve_top_k(self, context: ScoringContext, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return each user's `k` best items that have evidence and that `masks` allow, best first."""
        raise NotImplementedError

    def score_pairs(self, context: ScoringContext, pairs: Blocks[Block]) -> Blocks[Block]:
        """Return `pairs` with their scores as `value`, which is NaN where there is no evidence."""
        raise NotImplementedError

    def explain_pairs(
        self, context: ScoringContext, pairs: Blocks[Block], max_reasons: int | None = None
    ) -> Blocks[Reasons]:
        """Return the contributions to each pair's score. Those beyond `max_reasons` are summed as `REST`."""
        return pairs.map(lambda block: [[] for _ in block.cols])

    def get_members(self) -> Mapping[str, FittedModel[Any]]:
        """Return the models that this one combines, by name."""
        return {}

    def get_choices(self) -> dict[str, Any]:
        """Return the settings for `choices.toml`, with which the next training skips this model's validation."""
        return {}

    def get_structure(self) -> dict[str, Any]:
        """Return the settings with which another training makes the same selections, but fits all parameters anew."""
        return {}

    def get_validation_summary(self) -> dict[str, Any] | None:
        """Return what the model chose on the validation set, for reports."""
        return None

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return the `k` most similar rows of `side` for each row of `masks`."""
        return self.cached_values.get_or_compute(
            ("similarity", side), lambda: self.build_similarity_join(side)
        ).search_top_k(k, masks)

    def build_similarity_join(self, side: Side) -> BlockJoin:
        """Return the join that compares rows of `side`; by default, by the cosine of their interactions."""
        return build_cosine_join(self.data.to_side(side, self.data.histories.map(to_weight_vectors)))

    @cached
    def get_popularity(self) -> Popularity:
        return Popularity.from_values(self.data.stats.popularity)

    def get_tables(self) -> dict[str, ResultTable]:
        """Return the learned parameters as human-readable tables, by name."""
        return {}

    def precompute_profiles(self) -> Self:
        """Return the model with the profiles of all training users precomputed, if it has any."""
        return self

    def with_recent(self, recent: RecentEvents) -> Self:
        """Return the model updated with the `recent` events, without retraining."""
        return self

    def with_task(self, **changes: Any) -> Self:
        """Return the same fitted state with `changes` applied to `task`, such as a dataset with more items."""
        return replace(self, task=replace(self.task, **changes))


@dataclass(frozen=True, eq=False)
class ScoringContext(Cacheable):
    """One model and the users of one request. It caches what the model derives from them, until the request ends."""

    model: FittedModel[Any]
    users: UserBatch

    def retrieve_top_k(self, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        return self.model.retrieve_top_k(self, k, masks)

    def score_pairs(self, pairs: Blocks[Block]) -> Blocks[Block]:
        return self.model.score_pairs(self, pairs)

    def explain_pairs(self, pairs: Blocks[Block], max_reasons: int | None = None) -> Blocks[Reasons]:
        return self.model.explain_pairs(self, pairs, max_reasons)


def build_cosine_join(vectors: Blocks[Block]) -> BlockJoin:
    """Return a self-join of `vectors` that scores by positive cosine similarity."""
    unit_vectors = vectors.map(Block.normalize_rows).cache()
    return BlockJoin(unit_vectors, unit_vectors, SparseScorer(min_score=0))


def select_stored_neighbors(rows: Blocks[Block], k: int, masks: Blocks[Mask]) -> Blocks[Block]:
    """Return the `k` highest positive similarities stored in `rows`, for each row of `masks`."""

    def select_neighbors(block: Block, mask: Mask) -> Block:
        similarities = block.reindex_rows(mask.excluded.rows)
        return select_top_k(similarities.filter_entries(similarities.entry_values["value"] > 0), k, mask)

    return rows.map(select_neighbors, masks)
