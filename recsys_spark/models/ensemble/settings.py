"""The settings of an ensemble, and of its members."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import field_validator

from recsys_spark.errors import suggest_alternative
from recsys_spark.kernels.trees import Forest
from recsys_spark.models.base import FitContext
from recsys_spark.models.ensemble.ranker import StoredWeights
from recsys_spark.models.singles import MEMBER_MODELS, SINGLE_MODELS
from recsys_spark.settings import ModelSettings, Objective, PositiveFloat, PositiveInt, Side, define_setting

RANKERS = ("auto", "linear", "trees", *MEMBER_MODELS)

# Defaults that differ for a member, which is fitted twice and only has to generate candidates and scores.
MEMBER_DEFAULTS: dict[Objective, dict[str, dict[str, Any]]] = {
    "rating": {},
    "ranking": {
        "neural": {"early_stopping": False, "steps": 3},
        "ease": {"max_items": "quick", "neighbors": 2000, "user_discount": 0.35, "item_penalty": 0.7},
        "spectral": {"fade": 0.8},
        "user-knn": {"item_discount": 0.6, "neighbors": 100, "fade": 0.7, "min_neighbor_items": 2},
        "item-knn": {"user_discount": 1.0, "shrinkage": 10.0, "neighbors_of": "auto"},
    },
}


class BlendSettings(ModelSettings):
    members: list[str] | Literal["auto"] = define_setting(
        ["factorized-similarity", "ease", "user-knn", "item-knn"], "The models that are combined."
    )
    offered: PositiveInt = define_setting(30, "The number of candidates that each member generates for a list.")
    trend_half_life: PositiveFloat | Literal["auto", "none"] = define_setting(
        "none", "The half-life in days of the time decay of item popularity. Histories do not decay by it."
    )
    ranker: Literal[RANKERS] = define_setting(  # type: ignore[valid-type]
        "auto",
        "The learning-to-rank model: a weighted sum, gradient-boosted trees on top of it, one member alone, or "
        "whichever validates best.",
    )
    trees: str = define_setting("", "The serialized trees of an earlier model, from its `choices.toml`.")
    weights: StoredWeights = define_setting(
        {}, "The ranker weights of an earlier model, from its `choices.toml`. With them, training skips validation."
    )
    member_settings: dict[str, dict[str, Any]] = define_setting({}, "Filled from keys such as `ease.penalty`.")

    ranges = {"offered": (10, 100)}

    def estimate_row_bytes(self, side: Side) -> int:
        return 4096 if side == "users" else 1024

    @field_validator("trees")
    @classmethod
    def _validate_trees(cls, text: str) -> str:
        try:
            if text:
                Forest.from_text(text)
        except Exception:
            raise ValueError("copy the whole value from choices.toml, or leave it out") from None
        return text

    @field_validator("members")
    @classmethod
    def _validate_members(cls, members: list[str] | str) -> list[str] | str:
        for name in [] if members == "auto" else members or [""]:
            if name not in MEMBER_MODELS:
                raise ValueError(f"'{name}' cannot be a member. {suggest_alternative(name, SINGLE_MODELS).rstrip('.')}")
        return members if members == "auto" else list(dict.fromkeys(members))


def create_member_context(task: FitContext[BlendSettings], name: str) -> FitContext[Any]:
    """Return the context in which the ensemble of `task` fits its member `name`."""
    settings_class = MEMBER_MODELS[name].Settings
    defaults = settings_class.by_objective.get(task.objective, {}) | MEMBER_DEFAULTS[task.objective].get(name, {})
    settings = settings_class(**defaults | task.settings.member_settings.get(name, {}))
    return FitContext(task.data, settings, task.objective, task.objective == "rating")
