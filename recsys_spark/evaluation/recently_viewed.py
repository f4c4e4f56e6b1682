"""The baseline of the split `sessions`."""

from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.models.base import FitContext
from recsys_spark.models.sequential.buy_again import BuyAgain, BuyAgainSettings


class RecentlyViewed(BuyAgain):
    """The items of the user's own history, latest first."""

    name = "recently-viewed"

    @classmethod
    def fit(cls, task: FitContext[BuyAgainSettings]) -> "RecentlyViewed":
        return cls(task=task)

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        def score_by_recency(events: Block) -> Block:
            steps_back = events.repeat_per_entry(events.lengths) - events.indices_in_row
            pairs, repeats = events.to_vectors(1 / steps_back).sort_columns().group_duplicates()
            return pairs.to_vectors(repeats.compute_row_maxima(repeats.entry_values["value"]))

        return users.get_events().map(score_by_recency)
