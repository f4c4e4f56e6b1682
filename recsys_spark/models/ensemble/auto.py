"""The default model: an ensemble whose members are selected from the data."""

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models.base import FitContext
from recsys_spark.models.ensemble.blend import Blend
from recsys_spark.models.ensemble.settings import BlendSettings
from recsys_spark.settings import OBJECTIVES

MIN_DENSE_HISTORY_LENGTH = 20  # the mean history length from which data counts as dense
MAX_KERNEL_RIDGE_ITEMS = 10_000
MAX_SMALL_CATALOG_ITEMS = 100_000
# A member that scores all users × all items is too slow beyond both of these limits.
MAX_FULL_SCAN_SCORES = 2e9
MAX_FULL_SCAN_SCORES_PER_PAIR = 3000
MAX_SMALL_USER_COUNT = 20_000
MAX_SPARSE_FACTOR_USERS = 300_000


class AutoSettings(BlendSettings):
    by_objective = {objective: {"members": "auto", "trend_half_life": "auto"} for objective in OBJECTIVES}


class Auto(Blend):
    """A two-stage ensemble that selects its members, its ranker and its time decay on a validation set."""

    name = "auto"
    Settings = AutoSettings
    default_seen = "auto"

    @classmethod
    def select_members(cls, task: FitContext[BlendSettings]) -> list[str]:
        if task.settings.members != "auto":
            return task.settings.members
        find_suitable = _find_rating_members if task.objective == "rating" else _find_ranking_members
        return [name for name, is_suitable in find_suitable(task.data).items() if is_suitable]


def _find_rating_members(data: Dataset) -> dict[str, bool]:
    """Return, for each possible member, whether it suits `data`."""
    is_dense = data.mean_history_length >= MIN_DENSE_HISTORY_LENGTH
    factor_row_count = len(data.users) + len(data.items)
    has_enough_ratings = len(data.users) <= MAX_SPARSE_FACTOR_USERS and data.pair_count >= 2 * factor_row_count
    return {
        "factorized-similarity": is_dense or factor_row_count <= MAX_SMALL_USER_COUNT or has_enough_ratings,
        "item-knn": True,
        "user-knn": is_dense and len(data.users) <= MAX_SMALL_USER_COUNT,
        "tfidf": data.has_text,
    }


def _find_ranking_members(data: Dataset) -> dict[str, bool]:
    """Return, for each possible member, whether it suits `data`."""
    is_dense = data.mean_history_length >= MIN_DENSE_HISTORY_LENGTH
    has_small_catalog = len(data.items) <= MAX_SMALL_CATALOG_ITEMS
    max_score_count = max(MAX_FULL_SCAN_SCORES, MAX_FULL_SCAN_SCORES_PER_PAIR * data.pair_count)
    allows_full_scan = len(data.users) * len(data.items) <= max_score_count
    return {
        "buy-again": data.settings.seen != "all",
        "next-item": data.feedback.has_timestamps,
        "ease": has_small_catalog,
        "spectral": allows_full_scan,
        "user-knn": True,
        "item-knn": True,
        "category-leaders": data.feedback.has_timestamps and bool(data.item_features.columns.taxonomy),
        "naive-bayes": data.has_text,
        "kernel-ridge": data.has_text and len(data.items) <= MAX_KERNEL_RIDGE_ITEMS,
        "embedding": data.item_features.vectors is not None,
        "attributes": data.user_attributes is not None,
        "neural": data.has_text and not is_dense and has_small_catalog and allows_full_scan,
    }
