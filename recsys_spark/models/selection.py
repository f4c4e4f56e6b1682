"""Hyperparameter selection on the validation set."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.validation import LIST_LENGTH, ValidationSet, get_validation_set
from recsys_spark.models.base import FitContext, FittedModel
from recsys_spark.settings import ModelSettings

MIN_NDCG_GAIN = 1.01  # the ratio by which an alternative must beat the first


def fit_best_alternative(
    model: type[FittedModel[Any]], task: FitContext[Any], validation: ValidationSet
) -> FittedModel[Any]:
    """Fit each alternative of `task` on `validation.training`, and return the model with the best nDCG."""
    alternatives = list_alternatives(task)
    fitted_models = model.fit_alternatives(replace(task, data=validation.training), alternatives)
    if len(fitted_models) == 1:
        return fitted_models[0]

    def compute_ndcg(fitted_model: FittedModel[Any]) -> float:
        ranking_model = fitted_model.with_task(predicts_ratings=False)
        return validation.compute_ndcg(
            ranking_model.create_context(validation.users).retrieve_top_k(LIST_LENGTH, validation.get_masks()).collect()
        )

    ndcgs = list(map(compute_ndcg, fitted_models))
    return fitted_models[int(np.argmax([MIN_NDCG_GAIN * ndcgs[0], *ndcgs[1:]]))]


def resolve_auto_settings(model: type[FittedModel[Any]], task: FitContext[Any]) -> FitContext[Any]:
    """Return `task` with each `auto` hyperparameter replaced by the value selected on the validation set."""
    alternatives = list_alternatives(task)
    if len(alternatives) == 1 or (validation := get_validation_set(task.data)) is None:
        return replace(task, settings=alternatives[0])
    selected = fit_best_alternative(model, task, validation).settings
    run_log.log.info(
        "%s chose %s",
        model.name,
        ", ".join(f"{key}={value}" for key, value in get_changed_settings(task.settings, selected).items()),
    )
    return replace(task, settings=selected)


def list_alternatives(task: FitContext[Any]) -> list[Any]:
    return task.settings.list_alternatives(len(task.data.users), len(task.data.items))


def get_changed_settings(configured: ModelSettings, selected: ModelSettings) -> dict[str, Any]:
    """Return the values of `selected` that differ from `configured`, by name."""
    return {name: value for name, value in selected if value != getattr(configured, name)}
