"""Rating predictions and ranking scores for user-item pairs."""

import numpy as np

from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.lists import FALLBACK, MODEL
from recsys_spark.serving.recommend import get_source_names
from recsys_spark.serving.request import Request


def predict(request: Request) -> ResultTable:
    """Return a table with the predicted rating and its source for each pair in the `pairs` input of `request`."""
    source_names = get_source_names(request.bundle.rating_model)
    predictions = predict_ratings(request, request.pack_pairs())
    columns = ("user", "item", "prediction", "source")
    return ResultTable(predictions, request.users.ids, request.items, columns, source_names)


def score_pairs(request: Request) -> ResultTable:
    """Return the ranking score of each pair in the `pairs` input of `request`, or NaN if the model has none."""
    pairs = request.pack_pairs().cache()
    known_item_count = len(request.data.items)
    known_pairs = pairs.map(lambda block: block.filter_entries(block.cols < known_item_count))

    def align_scores(query_pairs: Block, scored_pairs: Block) -> Block:
        return query_pairs.to_vectors(scored_pairs.lookup_values(query_pairs, "value", np.nan))

    scores = pairs.map(align_scores, request.ranking_context.score_pairs(known_pairs))
    return ResultTable(scores, request.users.ids, request.items, ("user", "item", "score"))


def predict_ratings(request: Request, pairs: Blocks[Block]) -> Blocks[Block]:
    """Return `pairs` with the predicted rating as `value`, clipped to the rating scale, and its `source`.

    Pairs that the rating model of `request` cannot score get the baseline prediction and the source FALLBACK.
    """
    data = request.data
    users = request.users
    known_item_count = len(data.items)
    baseline = data.stats.baseline.pad_items(len(request.items))
    scale = data.feedback.scale

    def complete_predictions(query_pairs: Block, scored_pairs: Block, histories: Block) -> Block:
        scores = np.full(len(query_pairs.cols), np.nan, np.float32)
        scores[query_pairs.cols < known_item_count] = scored_pairs.entry_values["value"]
        values = np.clip(np.where(np.isnan(scores), baseline.predict(histories, query_pairs), scores), *scale)
        return query_pairs.with_entry_values(
            value=values, source=np.where(np.isnan(scores), FALLBACK, MODEL).astype(np.int8)
        )

    known_pairs = pairs.cache().map(lambda block: block.filter_entries(block.cols < known_item_count))
    model_scores = request.bundle.rating_model.create_context(users).score_pairs(known_pairs)
    return pairs.map(complete_predictions, model_scores, users.histories)
