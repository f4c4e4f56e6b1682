"""Nearest neighbors: the most similar users of each user, or the most similar items of each item."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.dataset.id_matching import require_same_spelling
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import SettingError, suggest_alternative
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import MODEL, cap_by_previous_scores, label_source
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FittedModel
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.relations.complements import build_complement_search
from recsys_spark.models.relations.search import RelationSearch
from recsys_spark.models.relations.substitutes import build_substitute_search
from recsys_spark.serving.compiled_rules import CompiledRules, compile_similarity_rules
from recsys_spark.serving.paging import ListBuilder
from recsys_spark.serving.request import check_list_length
from recsys_spark.serving.rule_checks import check_exclusions
from recsys_spark.serving.rules import ListRules
from recsys_spark.settings import Relation, Settings, Side


def check_side(side: str) -> None:
    """Raise SettingError unless `side` is "users" or "items"."""
    if side not in ("users", "items"):
        raise SettingError(f"of='{side}' is not allowed. {suggest_alternative(side, ['users', 'items'])}", "of")


def find_similar(
    bundle: ModelBundle,
    settings: Settings,
    inputs: Mapping[str, Rows],
    side: Side,
    n: int,
    query_indices: Array | None = None,
) -> ResultTable:
    """Return a table with the `n` nearest neighbors of each queried user or item.

    Args:
        bundle: The trained model.
        settings: The request's settings.
        inputs: Optional `candidates` and `exclude`, each with an optional column `neighbor`.
        side: "users" or "items".
        n: The number of neighbors.
        query_indices: The indices to query, or None for all.

    Raises:
        InputError: If `n` is out of range, or the ids in `inputs` do not match the model's.
    """
    check_list_length(n)
    data = bundle.data
    role = side.removesuffix("s")
    index = data.get_index(side)
    if "candidates" in inputs:
        inputs["candidates"].require_overlap(role, index, settings)
    if exclude := inputs.get("exclude"):
        for column in exclude.sides:
            if query_indices is None:
                check_exclusions(exclude, column, index, settings)
            else:  # A single request may name only items that the model does not know.
                require_same_spelling(exclude.name, column, exclude.ids[column], index, settings)
    if side == "items":
        rules = ListRules.create_for_items(data, settings, inputs, compile_similarity_rules(bundle))
    else:
        rules = ListRules(inputs.get("candidates"), inputs.get("exclude"), CompiledRules(index), len(index))

    rows = np.arange(len(index), dtype=np.int32) if query_indices is None else query_indices
    layout = data.get_layout(side)
    diagonal = Block(rows, np.arange(len(rows) + 1), rows)
    self_pairs = data.engine.generate_blocks(
        lambda block_index: diagonal.slice_row_range(*layout.boundaries[block_index : block_index + 2]), layout
    )
    masks = rules.build_masks(self_pairs, index)
    search, stable_length = _select_search(bundle.primary_model, side, settings.relation)
    builder = ListBuilder(
        lambda count: search(count, masks).map(partial(label_source, source=MODEL)),
        stable_length,
        rules.has_overlaps,
        bundle.primary_model.get_popularity(),
        uses_fallback=side == "items" and settings.fill_similar,
    )
    offset = settings.offset

    def finish_lists(lists: Block) -> Block:
        similarities = np.where(lists.entry_values["source"] == MODEL, lists.entry_values["value"], 0)
        return cap_by_previous_scores(lists.to_vectors(similarities)).skip_first_entries(offset)

    lists = builder.build_lists(offset + n, masks).map(finish_lists)
    return ResultTable(lists, index, index, (role, "neighbor", "similarity", "rank"), offset=offset)


def _select_search(
    model: FittedModel[Any], side: Side, relation: Relation | None
) -> tuple[Callable[[int, Blocks[Mask]], Blocks[Block]], int | None]:
    """Return the function that finds the neighbors, and its stable length."""
    if side == "users" and relation:
        raise SettingError(f"relation={relation} applies to similar items, not to users. Omit it.", "relation")
    if side == "items" and (relation := relation or model.default_relation):
        search = _build_relation_search(model, relation)
        return search.search_top_k, search.stable_length
    return partial(model.find_similar, side), None


@cached
def _build_relation_search(model: FittedModel[Any], relation: Relation) -> RelationSearch:
    if relation == "complements":
        return build_complement_search(model.data)
    return build_substitute_search(model.data, model.get_popularity().values)
