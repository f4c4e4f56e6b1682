"""The linear ranker: a weighted sum of terms, each a transformed feature times a context such as history length.

Cold-start items, which have no interactions, have terms of their own, since only content-based members score them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.terms import add_weighted_products
from recsys_spark.models.base import FittedModel
from recsys_spark.models.ensemble import feature_keys as keys
from recsys_spark.models.ensemble.feature_keys import BASELINE, Features
from recsys_spark.optimization.regression import Optimum, fit_least_squares, fit_softmax_regression
from recsys_spark.settings import Objective

POPULARITY = "popularity"
TYPICAL_INTERACTION_COUNT = 30
WARM_CONTEXTS = ("all", "user", "item")  # for items with interactions
COLD_START_CONTEXTS = ("cold", "cold user")
CONTEXTS = WARM_CONTEXTS + COLD_START_CONTEXTS

TransformKey = tuple[str, str]  # the source and the transform of a term


class Term(NamedTuple):
    source: str  # a member's name, POPULARITY or BASELINE
    transform: str
    context: str  # one of CONTEXTS


COLD_START_BIAS = Term(POPULARITY, "unrated", "all")


@dataclass(frozen=True)
class LinearRanker(Cacheable):
    members: list[str]
    content_members: list[str]  # those that read item content
    monotone_members: Collection[str]  # those whose lower score must never give a higher result
    predicts_ratings: bool
    weights: dict[Term, float] = field(default_factory=dict)  # A missing term has its prior weight.
    score_scales: dict[str, float] = field(default_factory=dict)  # each member's mean absolute score

    @classmethod
    def from_members(cls, members: Mapping[str, FittedModel[Any]], objective: Objective) -> LinearRanker:
        """Return the ranker of `members` with prior weights."""
        return cls(
            members=list(members),
            content_members=[name for name, member in members.items() if member.item_feature_kinds],
            monotone_members=[name for name, member in members.items() if member.uses_negative_feedback],
            predicts_ratings=objective == "rating",
        )

    def get_weight(self, term: Term) -> float:
        return self.weights[term] if term in self.weights else self.get_prior_weight(term)

    def get_prior_weight(self, term: Term) -> float:
        """Return the weight that regularization shrinks towards: an equal share for each member."""
        if term.source in self.members and term.transform in ("log", "residual") and term.context in ("all", "cold"):
            return 1 / len(self.content_members if term.context == "cold" else self.members)
        return -3.0 if term == COLD_START_BIAS else 0.0

    def iter_terms(self, features: Features, is_needed: Callable[[Term], Any]) -> Iterator[tuple[Term, Array]]:
        """Yield each term that `is_needed`, with its value for each candidate."""
        transforms, contexts = self._compute_factors(features)
        for term, transform_index, context_index in self._list_terms(tuple(transforms)):
            if is_needed(term):
                yield term, list(transforms.values())[transform_index] * contexts[context_index]

    def compute_contributions(self, features: Features) -> dict[str, Array]:
        """Return what each source adds to each candidate's score."""
        transforms, contexts = self._compute_factors(features)
        sources, indices, weights = self._get_weighted_terms(tuple(transforms))
        sums = np.zeros((len(sources), contexts.shape[1]), np.float32)
        if self.predicts_ratings:
            sums[0] = features[keys.BASELINE_RATING]
        add_weighted_products(indices, weights, np.array(list(transforms.values()), np.float32), contexts, sums)
        return dict(zip(sources, sums, strict=True))

    def compute_scores(self, features: Features) -> Array:
        return reduce(np.add, self.compute_contributions(features).values())

    def fit_weights(self, lists: Block, features: Features, cold_start: bool) -> tuple[LinearRanker, Optimum]:
        """Fit the weights of the `cold_start` terms, or of all others, to the `target` values of `lists`."""
        terms = dict(self.iter_terms(features, lambda term: (term.context in COLD_START_CONTEXTS) == cold_start))
        design_matrix = np.array(list(terms.values())).T
        prior = np.array([self.get_prior_weight(term) for term in terms])
        offsets = self.with_weights(dict.fromkeys(terms, 0.0)).compute_scores(features)
        if self.predicts_ratings:
            optimum = fit_least_squares(design_matrix, lists.entry_values["target"] - offsets, prior)
        else:
            initial = np.array([self.get_weight(term) for term in terms])
            constraints = self._build_constraints(list(terms))
            optimum = fit_softmax_regression(lists, design_matrix, offsets, prior, initial, constraints)
        weights = dict(zip(terms, np.round(optimum.weights, 5).tolist(), strict=True))
        return self.with_weights(weights), optimum._replace(names=list(terms))

    def with_weights(self, weights: Mapping[Term, float]) -> LinearRanker:
        return replace(self, weights={**self.weights, **weights})

    def without_members(self, names: Iterable[str]) -> LinearRanker:
        removed = set(names)
        return replace(
            self,
            members=[name for name in self.members if name not in removed],
            content_members=[name for name in self.content_members if name not in removed],
            weights={term: weight for term, weight in self.weights.items() if term.source not in removed},
            score_scales={name: scale for name, scale in self.score_scales.items() if name not in removed},
        )

    def _compute_factors(self, features: Features) -> tuple[dict[TransformKey, Array], Array]:
        """Return the two factors of the terms: each transform's values, and the matrix `CONTEXTS` × candidates."""
        is_cold = (features[keys.ITEM_USER_COUNT] == 0).astype(np.float32)
        is_warm = 1 - is_cold
        user_support = _compute_support(features[keys.HISTORY_LENGTH])
        item_support = is_warm * _compute_support(features[keys.ITEM_USER_COUNT])
        transforms = {(source, name): values for source, name, values in self._iter_transforms(features, item_support)}
        if not self.predicts_ratings:
            transforms[COLD_START_BIAS[:2]] = is_cold
        return transforms, np.array([is_warm, is_warm * user_support, item_support, is_cold, is_cold * user_support])

    def _list_terms(self, transforms: Sequence[TransformKey]) -> list[tuple[Term, int, int]]:
        """Return each term of `transforms`, with the index of its transform and that of its context's values."""
        terms = []
        for index, (source, transform) in enumerate(transforms):
            if (source, transform) == COLD_START_BIAS[:2]:
                terms.append((COLD_START_BIAS, index, CONTEXTS.index("cold")))
                continue
            contexts = CONTEXTS if source in self.content_members else WARM_CONTEXTS
            terms += [(Term(source, transform, context), index, CONTEXTS.index(context)) for context in contexts]
        return terms

    @cached
    def _get_weighted_terms(self, transforms: tuple[TransformKey, ...]) -> tuple[list[str], Array, Array]:
        """Return the sources, and the non-zero terms as the `indices` and `weights` of `add_weighted_products`."""
        terms = {term: (left, right) for term, left, right in self._list_terms(transforms) if self.get_weight(term)}
        sources = list(dict.fromkeys([BASELINE, *(term.source for term in terms)]))
        indices = np.array([(sources.index(term.source), *factors) for term, factors in terms.items()], np.int64)
        return sources, indices.reshape(-1, 3), np.array(list(map(self.get_weight, terms)), np.float32)

    def _iter_transforms(self, features: Features, item_support: Array) -> Iterator[tuple[str, str, Array]]:
        """Yield the source, the transform and the values of each term, before it is multiplied by a context."""
        for member in self.members:
            scores = features[keys.make_score_key(member)]
            if self.predicts_ratings:
                yield member, "residual", scores
                continue
            scaled_scores = scores / np.float32(self.score_scales.get(member, 1.0))
            yield member, "log", np.arcsinh(3 * scaled_scores)
            yield member, "plain", scaled_scores
            if (relative_scores := features.get(keys.make_relative_score_key(member))) is not None:
                yield member, "share", np.minimum(relative_scores, 1)
        if self.predicts_ratings:
            yield BASELINE, "user", features[keys.USER_BIAS]
            yield BASELINE, "item", features[keys.ITEM_BIAS]
            yield BASELINE, "one", features[keys.ITEM_BIAS_DEVIATION]
            return
        yield POPULARITY, "log", np.log(features[keys.ITEM_POPULARITY] + np.float32(1e-3)) + 3
        yield POPULARITY, "count", item_support
        yield POPULARITY, "quality", features[keys.ITEM_QUALITY]
        if keys.ITEM_LIFT in features:
            yield POPULARITY, "lift", features[keys.ITEM_LIFT]

    def _build_constraints(self, terms: list[Term]) -> Array:
        """Return rows c with `c @ weights >= 0` that keep each transform of a monotone member's score increasing.

        The contexts of a transform are a constant and factors from −1 to 1, so each combination of signs is one row.
        """
        indices_by_transform: dict[tuple[str, str], list[int]] = {}
        for index, term in enumerate(terms):
            if term.source in self.monotone_members:
                indices_by_transform.setdefault((term.source, term.transform), []).append(index)
        return np.array(
            [
                np.bincount(indices, (1, *signs), len(terms))
                for indices in indices_by_transform.values()
                for signs in product((1, -1), repeat=len(indices) - 1)
            ]
        )


def _compute_support(interaction_counts: Array) -> Array:
    """Map `interaction_counts` to the range from −1, for none, to 1, for many."""
    return np.tanh(np.log((interaction_counts + 1) / TYPICAL_INTERACTION_COUNT) / 2).astype(np.float32)
