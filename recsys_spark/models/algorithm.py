"""The base class of most models, which define a user side, an item side, and a scorer of two rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, TypeVar

from typing_extensions import Self

from recsys_spark.dataset.centering import Centering
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.targets import Targets
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin, map_with_referenced_rows
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import UNBOUNDED, Scorer, SparseScorer
from recsys_spark.models.base import FittedModel, Reasons, ScoringContext
from recsys_spark.models.contributions import explain_block_pairs
from recsys_spark.models.dislikes import DislikeAwareJoin, has_dislikes, remove_dislikes
from recsys_spark.settings import ModelSettings

S = TypeVar("S", bound=ModelSettings, covariant=True)


# The user side, the item side, and a function like `Scorer.compute_contributions`.
Explainer = tuple[Blocks[Block], Blocks[Block], Callable[[Block, Block, Array], Block]]


class Algorithm(FittedModel[S]):
    """A model that scores by joining two sides. Ids, masks, fallback, engines and storage are handled elsewhere."""

    reason_kind: ClassVar[str] = "item"  # what the columns of both sides represent

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        """Return a row for each of `users`; by default, the history as residuals e or weights w."""
        return users.histories.map(Targets.from_dataset(self.data, self.objective))

    def item_side(self) -> Blocks[Block]:
        """Return a row for each item."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """Return the scorer that combines a user row and an item row."""
        return SparseScorer(scale=self.score_bounds)

    def get_centering(self) -> Centering | None:
        """Return the offsets added to the product of the two sides; for ratings, by default the baseline."""
        return Centering.from_dataset(self.data, "baseline") if self.objective == "rating" else None

    @property
    def score_bounds(self) -> tuple[float, float]:
        return self.data.feedback.scale if self.task.predicts_ratings else UNBOUNDED

    def cache_user_side(self, context: ScoringContext) -> None:
        self.get_join(context).left.cache()

    def retrieve_top_k(self, context: ScoringContext, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        return self._get_scoring_join(context).search_top_k(k, masks)

    def score_pairs(self, context: ScoringContext, pairs: Blocks[Block]) -> Blocks[Block]:
        return self._get_scoring_join(context).score_pairs(pairs)

    def explain_pairs(
        self, context: ScoringContext, pairs: Blocks[Block], max_reasons: int | None = None
    ) -> Blocks[Reasons]:
        user_side, item_side, compute_contributions = self.build_explainer(context)
        explain_block = partial(
            explain_block_pairs, compute_contributions, self.reason_kind, self.get_column_labels(), max_reasons
        )
        return map_with_referenced_rows(item_side, explain_block, pairs, user_side)

    def build_explainer(self, context: ScoringContext) -> Explainer:
        """Return the explainer; by default, the two sides and the contributions from their scorer."""
        join = self.get_join(context)
        return join.left, join.right, join.scorer.compute_contributions

    def get_join(self, context: ScoringContext) -> BlockJoin:
        """Return the join of the user side of `context` with the item side. It is built once for each context."""
        return context.cached_values.get_or_compute("join", lambda: self._build_join(context.users))

    def _build_join(self, users: UserBatch) -> BlockJoin:
        user_side = self.user_side(users)
        if centering := self.get_centering():
            user_side = user_side.map(
                lambda block, histories: block.with_row_values(offset=centering.compute_user_offsets(histories)),
                users.histories,
            )
        scorer = self.cached_values.get_or_compute("scorer", self.scorer)
        return BlockJoin(user_side, self.get_item_side(user_side), scorer)

    def _get_scoring_join(self, context: ScoringContext) -> BlockJoin | DislikeAwareJoin:
        """Return `get_join(context)`, wrapped for ranking so that no dislike of a user raises an item."""
        join = self.get_join(context)
        if self.task.predicts_ratings or not has_dislikes(context.users):
            return join
        join_without_dislikes = context.cached_values.get_or_compute(
            "join without dislikes", lambda: self._build_join(remove_dislikes(context.users))
        )
        return DislikeAwareJoin(join, join_without_dislikes, context.users.histories)

    def get_item_side(self, user_side: Blocks[Block]) -> Blocks[Block]:
        """Return the part of the item side that `user_side` needs; by default all of it, cached."""
        return self.cached_values.get_or_compute("items", lambda: self.add_item_offsets(self.item_side()))

    def add_item_offsets(self, items: Blocks[Block]) -> Blocks[Block]:
        if (centering := self.get_centering()) is None:
            return items
        offsets = centering.item_offsets
        return items.map(lambda block: block.with_row_values(offset=offsets[block.rows]))

    def get_column_labels(self) -> Index | None:
        """Return the user-facing label of each column, or None to show column indices."""
        return {"user": self.data.users, "item": self.data.items}.get(self.reason_kind)


class ProfileAlgorithm(Algorithm[S]):
    """An algorithm with expensive user profiles, so those of the training users are saved."""

    profiles: Blocks[Block] | None = None

    def compute_profiles(self, users: UserBatch) -> Blocks[Block]:
        """Compute the profiles of `users` from their histories alone."""
        raise NotImplementedError

    def get_profiles(self, users: UserBatch) -> Blocks[Block]:
        return (
            users.gather_stored_rows(self.profiles)
            if self.profiles and not users.has_new_histories
            else self.compute_profiles(users)
        )

    def get_all_profiles(self) -> Blocks[Block]:
        return self.get_profiles(UserBatch.from_dataset(self.data))

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        return self.get_profiles(users)

    def precompute_profiles(self) -> Self:
        return replace(self, profiles=self.get_all_profiles().cache())
