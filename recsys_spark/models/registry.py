"""The registry of all models by name: single models and ensembles."""

from typing import Any

from recsys_spark.errors import SettingError, suggest_alternative
from recsys_spark.models.base import FittedModel
from recsys_spark.models.ensemble.auto import Auto
from recsys_spark.models.ensemble.blend import Blend
from recsys_spark.models.singles import SINGLE_MODELS

MODELS: dict[str, type[FittedModel[Any]]] = SINGLE_MODELS | {Blend.name: Blend, Auto.name: Auto}
DEFAULT_MODEL = Auto.name


def get_model_class(name: str) -> type[FittedModel[Any]]:
    """Return the model class called `name`. Raise SettingError if there is none."""
    if name not in MODELS:
        raise SettingError(f"There is no model '{name}'. {suggest_alternative(name, MODELS)}", "model")
    return MODELS[name]
