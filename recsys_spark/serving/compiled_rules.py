"""A model's stored rules as arrays over an item index, computed once and shared by all requests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.ids import ExtendedIndex, Index
from recsys_spark.dataset.stored_rules import StoredRule
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import Popularity
from recsys_spark.models.base import FittedModel
from recsys_spark.models.bundle import ModelBundle


@dataclass(frozen=True, eq=False)
class CompiledRules(Cacheable):
    """The stored `rules`, keyed by purpose, resolved against the index `items`."""

    items: Index
    rules: Mapping[str, StoredRule] = field(default_factory=dict)
    base: CompiledRules | None = None  # the same rules over the leading items, which a request has extended

    def with_item_index(self, items: Index) -> CompiledRules:
        """Return the same rules over `items`, which a request may have extended."""
        if items is self.items:
            return self
        is_extension = isinstance(items, ExtendedIndex) and items.base is self.items
        return CompiledRules(items, self.rules, self if is_extension else None)

    @property
    @cached
    def allowed(self) -> Array:
        """For each item, whether any list may contain it. Empty if all are allowed."""
        allowed = np.ones(len(self.items), bool)
        if "candidates" in self.rules:
            allowed &= self._find_in_rule("candidates") >= 0
        if "exclude" in self.rules and not self.has_pairs("exclude"):
            allowed &= self._find_in_rule("exclude") < 0
        return allowed[:0] if allowed.all() else allowed

    @property
    @cached
    def boost(self) -> Array:
        """For each item, the factor on its score. Empty without a stored boost."""
        rule = self.rules.get("boost")
        if rule is None or rule.factors is None:
            return np.empty(0, np.float32)
        return np.append(rule.factors, np.float32(1)).take(self._find_in_rule("boost"))

    @cached
    def compute_fallback_popularity(self, model: FittedModel[Any]) -> Popularity:
        """Return the boosted popularity of `model`. Its `order` omits the items that are known to be disallowed."""
        if self.base:
            return self.base.compute_fallback_popularity(model).pad_items(len(self.items))
        popularity = model.get_popularity().pad_items(len(self.items))
        if len(self.boost):
            popularity = Popularity.from_values(popularity.values * self.boost / self.boost.max())
        if len(self.allowed):
            popularity = Popularity(popularity.values, popularity.order[self.allowed[popularity.order]])
        return popularity

    def has_pairs(self, purpose: str) -> bool:
        """Return whether a rule is stored for `purpose` and consists of user-item pairs."""
        return purpose in self.rules and self.rules[purpose].pairs is not None

    def gather_pairs(self, purpose: str, users: Index, template: Blocks[Block]) -> Blocks[Block] | None:
        """Return the stored pairs of `users`, in the engine and layout of `template`, or None if they have none."""
        rule = self.rules.get(purpose)
        if rule is None or rule.users is None or rule.pairs is None:
            return None
        user_indices = rule.users.find_indices(users.ids)
        if (user_indices < 0).all():
            return None
        item_indices = self._find_items(purpose)
        pairs = template.engine.import_blocks(rule.pairs).gather_rows(user_indices, template.layout)
        return pairs.map(lambda block: block.remap_columns(item_indices).sort_columns())

    @cached
    def _find_items(self, purpose: str) -> Array:
        """Return the index in `items` of each item of a rule, or -1."""
        return self.items.find_indices(self.rules[purpose].items.ids)

    @cached
    def _find_in_rule(self, purpose: str) -> Array:
        """Return the index of each of `items` among the items of the rule for `purpose`, or -1."""
        leading_indices = self.base._find_in_rule(purpose) if self.base else np.empty(0, np.int32)
        return np.append(
            leading_indices, self.rules[purpose].items.find_indices(self.items.ids[len(leading_indices) :])
        )


@cached
def compile_list_rules(bundle: ModelBundle) -> CompiledRules:
    """Compile the rules for users' lists, over the items of `bundle` followed by the unknown stored candidates."""
    items = bundle.data.items
    if "candidates" in bundle.rules:
        extended = items.with_ids(bundle.rules["candidates"].items.ids)
        items = items if extended is items else type(items)(extended.ids)  # A hashed index stays hashed.
    return CompiledRules(items, bundle.rules)


@cached
def compile_similarity_rules(bundle: ModelBundle) -> CompiledRules:
    """Compile the rules for similar items, to which boosts and user-item pairs do not apply."""
    item_lists = {purpose: rule for purpose, rule in bundle.rules.items() if purpose != "boost" and rule.pairs is None}
    return CompiledRules(bundle.data.items, item_lists)
