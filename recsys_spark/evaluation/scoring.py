"""Scoring of a trained model on a test set, through the production serving path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.events import filter_rated, select_latest_ratings
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.weighting import LIKE_THRESHOLD
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import DataError, SettingError, suggest_alternative
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.splits import TrainTestSplit
from recsys_spark.evaluation.ties import rank_with_ties
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.serving.predict import predict_ratings
from recsys_spark.serving.recommend import build_lists
from recsys_spark.serving.request import Request


def compute_metrics(
    bundle: ModelBundle,
    split: TrainTestSplit,
    k: int,
    candidates: Rows | None = None,
    external_lists: Rows | None = None,
) -> metrics.MetricSums:
    """Return the rating and ranking metrics of `bundle` on `split.test`.

    Args:
        bundle: The model, trained on `split.training`.
        split: The test set, with any histories and candidates of a cold start split.
        k: The list length.
        candidates: The candidates, unless `split` has its own.
        external_lists: Lists to score instead of the model's, under the model's relevance and exclusion rules.

    Raises:
        SettingError: If the setting `relevant` does not apply to the test set.
        DataError: If `external_lists` has no order, or no test user.
    """
    request = split.create_request(bundle, pairs=split.test, candidates=candidates)
    if external_lists:
        request = replace(request, items=request.items.with_ids(external_lists.ids["item"]))
    data = request.data
    users = request.users
    histories = users.histories
    label_pairs = _make_pair_labeler(split.test, data.feedback, data.settings.relevant)
    test_pairs = split.test.pack_blocks(data.engine, users.ids, request.items, users.layout, label_pairs).cache()
    item_counts = np.pad(data.stats.item_counts, (0, len(request.items) - len(data.items)))
    item_groups = metrics.assign_popularity_groups(item_counts)
    sums = metrics.MetricSums()

    if not external_lists and "rating" in bundle.models and "rating" in split.test.columns:

        def score_predictions(predicted: Block, test_block: Block, history_block: Block) -> metrics.MetricSums:
            return metrics.compute_rating_metrics(predicted, test_block, history_block.lengths, item_groups)

        test_ratings = test_pairs.map(_filter_new_ratings, histories).cache()
        sums += predict_ratings(request, test_ratings).reduce(score_predictions, test_ratings, histories)
    if data.settings.objective != "rating":
        allows_repeats = data.settings.allows_repeats
        novelty = -np.log2((item_counts + 1) / (len(data.users) + 1))
        catalog_size = len(item_counts)

        def score_lists(
            list_block: Block, test_block: Block, history_block: Block, mask: Mask
        ) -> tuple[metrics.MetricSums, Array]:
            is_relevant = test_block.entry_values["relevant"] & ~mask.excluded.contains_entries(test_block)
            relevant = test_block.filter_entries(is_relevant)
            block_sums = metrics.compute_ranking_metrics(
                list_block, relevant, history_block.lengths, k, item_groups, novelty
            )
            if allows_repeats:
                block_sums += metrics.compute_repeat_metrics(list_block, relevant, history_block, k)
            return block_sums, list_block.take_first_entries(k).sum_by_column(catalog_size)

        lists = _pack_external_lists(external_lists, request, k) if external_lists else build_lists(request, k)
        ranking_sums, recommended_totals = lists.reduce(score_lists, test_pairs, histories, request.get_masks())
        if not ranking_sums.values:
            run_log.log.warning("No user with a history has a relevant test item, so ranking metrics are undefined")
        allowed = request.rules.get_common_mask().allowed
        allowed_count = np.count_nonzero(allowed) if len(allowed) else catalog_size
        covered_count = np.count_nonzero(recommended_totals)
        ranking_sums.record_metric("all", "all", "coverage", np.array([covered_count]), np.array([allowed_count]))
        sums += ranking_sums
    return sums


def _filter_new_ratings(test_pairs: Block, histories: Block) -> Block:
    """Return the rated `test_pairs`, except those that are also rated in `histories`, which would leak."""
    is_rated_in_training = filter_rated(histories).contains_entries(test_pairs)
    return filter_rated(test_pairs.filter_entries(~is_rated_in_training))


def _pack_external_lists(rows: Rows, request: Request, k: int) -> Blocks[Block]:
    """Order the lists in `rows` by rank, then by score, and mark the ties. A user without a list scores 0."""
    if not rows.columns.keys() & {"rank", "score"}:
        raise DataError(f"{rows.name} has no column rank or score, so its lists have no order. Add one.", rows.name)
    if (request.users.ids.find_indices(rows.ids["user"]) < 0).all():
        raise DataError(f"{rows.name} has no list for any test user. Check the spelling of its ids.", rows.name)
    seed = request.settings.seed

    def rank_entries(entries: Block) -> Block:
        pairs, duplicates = entries.group_duplicates()
        signs = {role: sign for role, sign in (("rank", -1), ("score", 1)) if role in entries.entry_values}
        keys = [-duplicates.compute_row_maxima(sign * entries.entry_values[role]) for role, sign in signs.items()]
        top_entries = rank_with_ties(pairs, keys, k, seed)
        return top_entries.with_entry_values(
            **top_entries.entry_values, source=np.zeros(len(top_entries.cols), np.int8)
        )

    return rows.pack_blocks(request.data.engine, request.users.ids, request.items, request.users.layout, rank_entries)


def _make_pair_labeler(test: Rows, feedback: Feedback, relevant: float | list[str] | None) -> Callable[[Block], Block]:
    """Return a function that merges the rows of `test` into pairs, each with a `rating` and a `relevant` flag."""
    roles = test.columns
    event_types = test.stats.event_types
    if isinstance(relevant, list) and (unknown_events := set(relevant) - set(feedback.event_weights)):
        advice = (
            suggest_alternative(min(unknown_events), feedback.event_weights)
            if feedback.event_weights
            else "Specify a minimum rating instead."
        )
        raise SettingError(f"relevant names '{min(unknown_events)}', which is not an event type. {advice}", "relevant")
    if isinstance(relevant, float) and "rating" not in roles:
        raise SettingError(
            f"relevant={relevant:g} is a minimum rating, but {test.name} has no ratings. Omit `relevant`.", "relevant"
        )
    if relevant is None and feedback.kind == "ratings" and "rating" in roles:
        relevant = feedback.low + LIKE_THRESHOLD * (feedback.high - feedback.low)
    is_relevant_event = np.array(
        [name in relevant if isinstance(relevant, list) else feedback.is_positive_event(name) for name in event_types]
    )

    def label_pairs(rows: Block) -> Block:
        pairs, duplicates = rows.group_duplicates()
        ratings = (
            select_latest_ratings(duplicates, rows.entry_values.get("timestamp"))
            if "rating" in rows.entry_values
            else np.full(len(pairs.cols), np.nan)
        )
        if isinstance(relevant, float):
            is_relevant = ratings >= np.float32(relevant)
        elif feedback.has_quantities and "rating" in rows.entry_values and not event_types:
            is_relevant = duplicates.sum_by_row(rows.entry_values["rating"]) > 0
        else:
            is_relevant = (
                duplicates.compute_row_maxima(is_relevant_event[rows.entry_values["event"]])
                if event_types
                else np.ones(len(pairs.cols), bool)
            )
        return pairs.with_entry_values(rating=ratings, relevant=is_relevant)

    return label_pairs
