"""Top-n recommendation lists."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from recsys_spark.caching import cached
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index, hash_ids
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import map_with_referenced_rows
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.diversity import rerank_for_diversity
from recsys_spark.kernels.exploration import PROTECTED_LENGTH, Explorer
from recsys_spark.kernels.lists import (
    ATTRIBUTES,
    FALLBACK,
    MODEL,
    FallbackFiller,
    Popularity,
    cap_by_previous_scores,
    create_empty_lists,
    find_min_model_score,
    label_source,
    rescale_fallback_scores,
)
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FittedModel, ScoringContext
from recsys_spark.serving.paging import OVERSAMPLING_FACTOR, ListBuilder
from recsys_spark.serving.request import Request, check_list_length


def recommend(request: Request, n: int) -> ResultTable:
    """Return a table with the top `n` items for each user of `request`. Raise SettingError if `n` is out of range."""
    columns = ("user", "item", "rank", "score", "source")
    sources = get_source_names(request.ranking_model)
    lists = build_lists(request, n)
    return ResultTable(lists, request.users.ids, request.items, columns, sources, offset=request.settings.offset)


def recommend_popular(request: Request, n: int) -> ResultTable:
    """Return the `n` most popular items that the rules of `request` allow, as the list of a placeholder user 0."""
    check_list_length(n)
    offset = request.settings.offset
    mask = request.rules.get_common_mask()
    filler = FallbackFiller(offset + n, request.bundle.primary_model.get_popularity().pad_items(len(request.items)))
    popular_list = filler.fill_lists(create_empty_lists(mask.excluded.rows), mask).skip_first_entries(offset)
    blocks = MemoryEngine().scatter_block(popular_list)
    return ResultTable(blocks, Index(pa.array([0])), request.items, ("user", "item", "rank", "score"), offset=offset)


def build_lists(request: Request, n: int) -> Blocks[Block]:
    """Return up to `n` items per user of `request`, after the setting `offset`, filled up with fallback items.

    Each entry has a `value` and a `source`. Raise SettingError if `n` is out of range.
    """
    check_list_length(n)
    model = request.ranking_model
    settings = request.settings
    offset = settings.offset
    length = offset + n
    masks = request.get_masks()
    popularity, fallback_masks = _prepare_fallback(request)
    needs_oversampling = request.rules.has_overlaps or settings.variety > 0
    builder = ListBuilder(partial(_retrieve_items, request), model.stable_length, needs_oversampling, popularity)
    lists = builder.build_lists(max(length, PROTECTED_LENGTH) if settings.exploration else length, fallback_masks)
    min_model_score = min(lists.cache().map(find_min_model_score).collect_values())
    lists = lists.map(make_fallback_rescaler(model, min_model_score))
    if settings.exploration:
        explorer = Explorer(settings.exploration, model.get_popularity().pad_items(len(request.items)), settings.seed)
        user_keys = hash_ids(request.users.ids.ids)  # A user's samples do not depend on the other users of a batch.
        lists = lists.map(
            lambda block, mask: explorer.insert_samples(block, mask, user_keys[block.rows], length), masks
        )
    return lists.map(lambda block: cap_by_previous_scores(block).skip_first_entries(offset))


def _prepare_fallback(request: Request) -> tuple[Popularity, Blocks[Mask]]:
    """Return the fallback's popularity and masks. Its order under the stored rules is computed only once."""
    model = request.ranking_model
    masks = request.get_masks()
    if "boost" in request.inputs:
        return model.get_popularity().pad_items(len(request.items)), masks
    popularity = request.rules.stored.compute_fallback_popularity(model)
    return popularity, masks.map(lambda mask: replace(mask, boost=mask.boost[:0]))


def _retrieve_items(request: Request, count: int) -> Blocks[Block]:
    """Return the `count` best items of each user, from the cold start model for users without a history."""
    variety = request.settings.variety
    masks = request.get_model_masks()
    histories = request.users.histories

    def retrieve_lists(context: ScoringContext, source: int) -> Blocks[Block]:
        lists = context.retrieve_top_k(count, masks)
        if variety:
            kept_count = count if request.rules.has_overlaps else count // OVERSAMPLING_FACTOR
            lists = _diversify_lists(context.model.data, lists, variety, kept_count)
        return lists.map(partial(label_source, source=source))

    lists = retrieve_lists(request.ranking_context, MODEL)
    cold_start_context = request.cold_start_context
    if cold_start_context and histories.reduce(lambda block: int((block.lengths == 0).sum())):
        lists = lists.map(_merge_cold_start_lists, retrieve_lists(cold_start_context, ATTRIBUTES), histories)
    if request.new_items:
        return lists.map(partial(Block.remap_columns, positions=request.new_items.item_indices))
    return lists


def _merge_cold_start_lists(lists: Block, cold_start_lists: Block, histories: Block) -> Block:
    """Take the rows of `cold_start_lists` for users with an empty history, and those of `lists` for the others."""
    is_cold_start = histories.lengths == 0
    selections = ((lists, ~is_cold_start), (cold_start_lists, is_cold_start))
    return Block.merge_entries(
        lists.rows, [block.filter_entries(block.repeat_per_entry(is_selected)) for block, is_selected in selections]
    )


def _diversify_lists(data: Dataset, lists: Blocks[Block], variety: float, list_length: int) -> Blocks[Block]:
    """Rerank `lists` for diversity with strength `variety`, and keep `list_length` items per list."""

    def rerank_block(item_vectors: Block, list_block: Block) -> Block:
        if "vector" in item_vectors.row_values:
            item_vectors = Block.from_dense(item_vectors.rows, item_vectors.row_values["vector"])
        return rerank_for_diversity(list_block, item_vectors, variety, list_length)

    return map_with_referenced_rows(_get_similarity_vectors(data), rerank_block, lists)


@cached
def _get_similarity_vectors(data: Dataset) -> Blocks[Block]:
    """Return the item vectors for diversity: text vectors, else embeddings, else normalized interaction vectors."""
    if data.has_text:
        return data.text.get_unit_vectors()
    return data.item_features.vectors or data.to_side("items", data.histories.map(to_weight_vectors)).map(
        Block.normalize_rows
    )


def get_source_names(model: FittedModel[Any]) -> tuple[str, ...]:
    """Return the label in the `source` column for each source code of the lists of `model`."""
    return model.name, model.fallback_source, "exploration", "attributes"


def make_fallback_rescaler(model: FittedModel[Any], floor: float) -> Callable[[Block], Block]:
    """Return a function that rescales fallback scores to below `floor`, the lowest score from `model`.

    A result table can then be sorted by score.
    """
    is_fallback_model = model.fallback_source == model.name
    demoted_sources = (ATTRIBUTES,) if is_fallback_model else (FALLBACK, ATTRIBUTES)
    return partial(
        rescale_fallback_scores, floor=floor, max_popularity=model.get_popularity().max_value, demoted=demoted_sources
    )
