"""The inputs, settings and derived state of one serving call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.attributes import AttributeTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.aggregation import aggregate_events
from recsys_spark.dataset.feedback.encoding import make_event_encoder
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.id_matching import require_same_spelling
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY, to_epoch_seconds
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FittedModel, ScoringContext
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.serving.compiled_rules import compile_list_rules
from recsys_spark.serving.new_items import NewItems
from recsys_spark.serving.rule_checks import check_batch_rules
from recsys_spark.serving.rules import ListRules
from recsys_spark.serving.selection import select_users
from recsys_spark.settings import MAX_LIST_LENGTH, Settings

EXTENDING_INPUTS = ("recent", "pairs", "candidates", "for")  # whose unknown items can be in a result


@dataclass(frozen=True, eq=False)
class Request(Cacheable):
    """One call to the model `bundle`. Users, rules, masks and scoring contexts are computed lazily and cached."""

    bundle: ModelBundle
    settings: Settings
    inputs: Mapping[str, Rows]  # keyed by purpose, such as history or candidates
    items: Index  # the model's items, followed by the unknown items of the inputs
    user: Index | None = None  # the user of a single request, regardless of the users in the inputs
    attributes: AttributeTable | None = None  # user attributes that override the stored ones
    stored_user_ids: pa.Array | None = None  # if the inputs number their users from 0: the id of each in the model

    @classmethod
    def create(
        cls,
        bundle: ModelBundle,
        settings: Settings,
        inputs: Mapping[str, Rows],
        user: Index | None = None,
        attributes: AttributeTable | None = None,
    ) -> Request:
        """Validate `inputs` and `settings` against `bundle`, and return the request. Arguments are as the fields.

        Raises:
            SettingError: If `until` precedes the end of the training data by over a day, and there is no `history`.
            InputError: If the ids of a rule do not match the model's.
        """
        data = bundle.data
        reference_time = data.feedback.reference_time
        if (
            settings.until
            and reference_time
            and to_epoch_seconds(settings.until) < reference_time - DAY
            and "history" not in inputs
        ):
            raise SettingError(
                f"The model was trained on interactions after until={settings.until}. Set `until` in training instead.",
                "until",
            )
        if user is None:
            check_batch_rules(inputs, data, settings)
        elif rows := inputs.get("exclude"):  # A single request may name only items that the model does not know.
            require_same_spelling(rows.name, "item", rows.ids["item"], data.items, settings)
        items = data.items if "pairs" in inputs else compile_list_rules(bundle).items
        for rows in filter(None, map(inputs.get, EXTENDING_INPUTS)):
            items = items.with_ids(rows.ids["item"])
        return cls(bundle, settings, inputs, items, user, attributes)

    @property
    def data(self) -> Dataset:
        return self.bundle.data

    @property
    def ranking_model(self) -> FittedModel[Any]:
        """The fitted model whose scores order the lists."""
        return self._select_ranking_model(self.bundle)

    @property
    @cached
    def new_items(self) -> NewItems | None:
        """The items of a single request's `recent` that the model does not know."""
        if self.user is None or "recent" not in self.inputs:
            return None
        return NewItems.bind_placeholders(self.bundle, self.inputs["recent"], self.items)

    @property
    @cached
    def users(self) -> UserBatch:
        """The users to serve, with their histories."""
        may_repeat = self.settings.seen != "all" or "pairs" in self.inputs
        stored_candidates = None if "pairs" in self.inputs else self.bundle.rules.get("candidates")
        data = self.new_items.data if self.new_items else self.data
        users = select_users(data, self.inputs, self.user, self.attributes, stored_candidates)
        if self.stored_user_ids is not None:
            stored_ids = self.stored_user_ids.take(users.ids.ids.cast(pa.int64()))
            users = replace(users, user_indices=data.users.find_indices(stored_ids))
        return replace(users, may_repeat=may_repeat)

    @property
    @cached
    def ranking_context(self) -> ScoringContext:
        """The scoring context of `ranking_model` for `users`."""
        return self._select_ranking_model(self._scoring_bundle).create_context(self.users)

    @property
    @cached
    def cold_start_context(self) -> ScoringContext | None:
        """The scoring context for users with attributes and no history, or None without a cold start model."""
        model = self._scoring_bundle.cold_start_model
        return model.create_context(self.users) if model else None

    @property
    def _scoring_bundle(self) -> ModelBundle:
        return self.new_items.bundle if self.new_items else self.bundle

    def _select_ranking_model(self, bundle: ModelBundle) -> FittedModel[Any]:
        return bundle.rating_model if self.settings.rank_by == "prediction" else bundle.primary_model

    def pack_pairs(self) -> Blocks[Block]:
        """Return the `pairs` input as blocks in the layout of `users`."""
        return self.inputs["pairs"].pack_pairs(self.data.engine, self.users.ids, self.items, self.users.layout)

    @property
    @cached
    def rules(self) -> ListRules:
        """The stored rules combined with those in `inputs`."""
        return ListRules.create_for_items(
            self.data, self.settings, self.inputs, compile_list_rules(self.bundle).with_item_index(self.items)
        )

    @cached
    def get_masks(self) -> Blocks[Mask]:
        """Return the mask of each block of users: the list rules plus the seen items."""
        data = self.data
        users = self.users
        feedback = data.feedback
        known_count = len(data.items)
        filter_seen = make_seen_filter(feedback, self.settings.seen)

        def add_unknown_items(seen: Block, events: Block) -> Block:
            unknown = filter_seen(aggregate_events(feedback, events.filter_entries(events.cols >= known_count)))
            return Block.union_entries([seen, unknown])

        seen_items = users.histories.map(filter_seen)
        if len(self.items) > known_count:  # An item that the model does not know can be seen too.
            seen_items = seen_items.map(lambda seen: seen.filter_entries(seen.cols < known_count))
            for rows in filter(None, map(self.inputs.get, ("history", "recent"))):
                encode_events = make_event_encoder(feedback, rows)
                events = rows.pack_blocks(data.engine, users.ids, self.items, users.layout, encode_events)
                seen_items = seen_items.map(add_unknown_items, events)
        return self.rules.build_masks(seen_items, users.ids)

    @cached
    def get_model_masks(self) -> Blocks[Mask]:
        """Return `get_masks` for the items that the scoring contexts know."""
        masks = self.get_masks()
        if self.new_items:
            return masks.map(partial(Mask.select_columns, cols=self.new_items.item_indices, width=len(self.items)))
        known_count = len(self.data.items)
        return masks if len(self.items) == known_count else masks.map(partial(Mask.truncate_columns, width=known_count))


def check_list_length(n: int, max_length: int = MAX_LIST_LENGTH) -> None:
    """Raise SettingError unless the list length `n` is between 1 and `max_length`."""
    if not 1 <= n <= max_length:
        raise SettingError(f"n={n} is not allowed. The list length must be between 1 and {max_length:,}.", "n")
