"""Explanations: the additive contributions to a user's scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import to_id_array
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import DataError, SettingError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import ATTRIBUTES, FALLBACK, MODEL
from recsys_spark.models.base import Reason, Reasons, ScoringContext
from recsys_spark.serving.recommend import build_lists, get_source_names, make_fallback_rescaler
from recsys_spark.serving.request import Request

MAX_ITEMS_PER_TERM = 3
ROUNDING_TOLERANCE = 1e-4  # a smaller relative residual between a score and its contributions is float32 rounding


class Explanation(NamedTuple):
    """One contribution to the score of `item`. The `share` values of an item sum to its `score`."""

    item: Any
    score: float
    source: str
    kind: str
    reason: Any
    share: float
    via: tuple[Any, ...]  # for kind "term": the history items that contain the term


def explain(request: Request, item: Any | None, n: int) -> list[Explanation]:
    """Return the contributions to the scores of the request's single user, item by item.

    Args:
        request: A request for one user.
        item: The id of the item to explain, or None for the user's top `n` items.
        n: The list length, if `item` is None.

    Raises:
        DataError: If the `history` input has no row of the user.
        SettingError: If `item` is unknown, or `n` is out of range.
    """
    model = request.ranking_model
    users = request.users
    history = request.inputs.get("history")
    user = users.ids.ids[0].as_py()
    if history and not history.count_rows_by_id("user", users.ids)[0]:
        raise DataError(
            f"{history.name} has no row of user {user!r}. Check the id, or omit {format_flag('history')}.", history.name
        )
    if not users.has_new_histories and users.user_indices[0] < 0 and not request.attributes:
        run_log.log.warning("The model does not know user %r, so it falls back to popularity", user)
    scored = build_lists(request, n).collect() if item is None else _score_single_pair(request, item)
    context = request.ranking_context if item is None else model.create_context(replace(users, may_repeat=True))
    scored_blocks = request.data.engine.scatter_block(scored, users.layout)
    [reasons] = compute_reasons(request, context, scored_blocks, None).collect_values()
    has_terms = any(reason.kind == "term" for reason in chain.from_iterable(reasons))
    items_by_term = _find_items_by_term(request.data, users) if has_terms else {}
    entries = zip(
        scored.cols.tolist(),
        scored.entry_values["value"].tolist(),
        scored.entry_values["source"].tolist(),
        reasons,
        strict=True,
    )
    explanations = []
    for item_index, score, source, entry_reasons in entries:
        item_id = request.items.ids[item_index].as_py()
        source_name = get_source_names(model)[source]
        is_boosted = source == MODEL and _get_boost(request, item_index) != 1
        for reason in _sort_and_add_residual(entry_reasons, score, is_boosted):
            term_items = tuple(items_by_term.get(reason.reason, ())) if reason.kind == "term" else ()
            explanations.append(Explanation(item_id, score, source_name, *reason[:3], term_items))
    return explanations


def compute_reasons(
    request: Request, context: ScoringContext, lists: Blocks[Block], max_reasons: int | None
) -> Blocks[Reasons]:
    """Return the reasons for each entry of `lists`, from the model that its `source` identifies."""
    contexts = {MODEL: context}
    if request.cold_start_context:
        contexts[ATTRIBUTES] = request.cold_start_context
    sources = list(contexts)

    def explain_source(source: int) -> Blocks[Reasons]:
        return contexts[source].explain_pairs(
            lists.map(lambda block: block.filter_entries(block.entry_values["source"] == source).with_entry_values()),
            max_reasons,
        )

    def merge_reasons(entries: Block, *source_reasons: Reasons) -> Reasons:
        iterators_by_source = dict(zip(sources, map(iter, source_reasons), strict=True))
        merged = []
        for source, score in zip(
            entries.entry_values["source"].tolist(), entries.entry_values["value"].tolist(), strict=True
        ):
            entry_reasons = next(iterators_by_source[source]) if source in iterators_by_source else []
            if source == ATTRIBUTES:  # The baseline absorbs the rescaling of these scores below all others.
                entry_reasons = [
                    *(reason for reason in entry_reasons if reason.kind != "baseline"),
                    Reason("baseline", None, score - sum(reason.share for reason in entry_reasons)),
                ]
            merged.append(entry_reasons or [Reason("popularity", None, score)])
        return merged

    return lists.map(merge_reasons, *map(explain_source, sources))


def _find_items_by_term(data: Dataset, user: UserBatch) -> dict[Any, list[Any]]:
    """Return, for each term, the history items of `user` with the highest term weight times interaction weight."""
    history = user.histories.collect()
    term_vectors = data.text.get_unit_vectors().collect_rows(history.cols)
    item_weights = history.entry_values["weight"][np.searchsorted(history.cols, term_vectors.rows)]
    weights = term_vectors.entry_values["value"] * term_vectors.repeat_per_entry(item_weights)
    order = np.argsort(-weights, kind="stable")
    terms = data.text.words.take_ids(term_vectors.cols[order])
    item_ids = data.items.take_ids(term_vectors.repeat_per_entry(term_vectors.rows)[order])
    items_by_term: dict[Any, list[Any]] = {}
    for term, item in zip(terms.to_pylist(), item_ids.to_pylist(), strict=True):
        if len(items_by_term.setdefault(term, [])) < MAX_ITEMS_PER_TERM:
            items_by_term[term].append(item)
    return items_by_term


def _score_single_pair(request: Request, item: Any) -> Block:
    """Return a one-entry block with the `value` and `source` of `item` for the request's user."""
    model = request.ranking_model
    users = replace(request.users, may_repeat=True)
    pair = Block.from_single_row(find_item(request.data, item))
    pair_blocks = request.data.engine.scatter_block(pair, users.layout)
    cold_start_model = request.bundle.cold_start_model
    if cold_start_model and not len(users.histories.collect().cols):
        scores = cold_start_model.create_context(users).score_pairs(pair_blocks).collect().entry_values["value"]
        if not np.isnan(scores[0]):
            return make_fallback_rescaler(model, 0.0)(
                pair.with_entry_values(value=scores, source=np.array([ATTRIBUTES]))
            )
    scores = model.create_context(users).score_pairs(pair_blocks).collect().entry_values["value"]
    if np.isnan(scores[0]):
        return make_fallback_rescaler(model, 0.0)(
            pair.with_entry_values(value=model.get_popularity()[pair.cols], source=np.array([FALLBACK]))
        )
    factor = _get_boost(request, int(pair.cols[0]))
    return pair.with_entry_values(
        value=np.where(scores > 0, scores * factor, scores / factor), source=np.array([MODEL])
    )


def _get_boost(request: Request, item_index: int) -> float:
    factors = request.rules.get_common_mask().boost
    return float(factors[item_index]) if len(factors) else 1.0


def find_item(data: Dataset, item: Any) -> Array:
    """Return the index of the id `item` in `data.items`, as a one-element array. Raise SettingError if unknown."""
    item_indices = data.items.find_indices(to_id_array([item]))
    if item_indices[0] < 0:
        raise SettingError(f"The model does not know item {item!r}. Check the id, including leading zeros.", "item")
    return item_indices


def _sort_and_add_residual(reasons: list[Reason], score: float, is_boosted: bool) -> Iterator[Reason]:
    """Yield `reasons` by descending magnitude, then the residual due to a boost or to rating-scale clipping."""
    nonzero_reasons = (reason for reason in reasons if reason.share or len(reasons) == 1)
    yield from sorted(nonzero_reasons, key=lambda reason: -abs(reason.share))
    residual = score - sum(reason.share for reason in reasons)
    if is_boosted:
        yield Reason("boost", None, residual)
    elif abs(residual) > ROUNDING_TOLERANCE * max(abs(score), 1):
        yield Reason("clipping", None, residual)
