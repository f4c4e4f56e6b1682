"""The base class of the estimators, with scikit-learn's parameter interface."""

from __future__ import annotations

import inspect
import textwrap
from typing import TYPE_CHECKING, Any, ClassVar

from typing_extensions import Self

from recsys_spark.api.batch import PandasModel
from recsys_spark.api.online import OnlineModel
from recsys_spark.errors import InputError
from recsys_spark.models.config import Config
from recsys_spark.models.registry import MODELS
from recsys_spark.runtime.base import Source
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.runtime.sessions import create_spark_runtime, find_session
from recsys_spark.settings import OBJECTIVES, Objective, Settings

if TYPE_CHECKING:
    from recsys_spark.api.model import Model


class Estimator:
    """An untrained model and its settings. A subclass sets `name` to a key of the model registry.

    Raises:
        InputError: A setting is unknown, invalid, or has no effect on this model.
    """

    name: ClassVar[str]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        """Show the model's settings in `help` and in notebook completion."""
        if "name" in vars(cls):
            cls.__doc__ = f"{cls.__doc__}\n\n{_format_settings_documentation(cls.name)}"
            cls.__signature__ = _build_signature(cls.name)

    def __init__(self, **settings: Any) -> None:
        self._apply_settings(settings)

    def fit(
        self,
        ratings: Source,
        items: Source | None = None,
        user_attributes: Source | None = None,
        *,
        exclude_users: Source | None = None,
    ) -> Model:
        """Train on Spark. Each input is a Spark, pandas or polars DataFrame, an Arrow table, a path or `table:db.name`.

        Args:
            ratings: Explicit ratings or implicit feedback: user, item, and optionally rating, event and timestamp.
            items: The item table, with any text, categories, numbers or vectors.
            user_attributes: The user table, for cold-start users.
            exclude_users: The users whose rows are omitted from training.

        Returns:
            The trained model. The estimator is unchanged.

        Raises:
            InputError: An input is invalid, or there is no active Spark session.
        """
        from recsys_spark.api.model import Model  # It imports PySpark.

        spark = find_session(ratings)
        if spark is None:
            raise InputError(
                "There is no Spark session. Start one with SparkSession.builder.getOrCreate(), or call `fit_local`."
            )
        runtime = create_spark_runtime(spark)
        return Model.train(
            runtime, self.name, self.config, ratings, items, user_attributes, exclude_users=exclude_users
        )

    def fit_local(
        self,
        interactions: Source,
        items: Source | None = None,
        user_attributes: Source | None = None,
        *,
        exclude_users: Source | None = None,
    ) -> OnlineModel:
        """Train in this process, without Spark or Java, and return the type of model that `open_model` returns.

        The arguments are those of `fit`. Each is a pandas or polars DataFrame, an Arrow table or a local path.

        Raises:
            InputError: An input is invalid, or needs Spark.
        """
        model = PandasModel.train(
            LocalRuntime(), self.name, self.config, interactions, items, user_attributes, exclude_users=exclude_users
        )
        return OnlineModel.from_batch_model(model)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the keyword arguments that construct an equivalent estimator.

        They are the explicit settings, and the defaults of the model's hyperparameters. A default that differs between
        the rating and ranking objectives is omitted. `deep` has no effect, since estimators are not nested.
        """
        rating, ranking = (_get_default_settings(self.name, objective) for objective in OBJECTIVES)
        defaults = {name: value for name, value in ranking.items() if value == rating[name]}
        return defaults | self._explicit_settings

    def set_params(self, **settings: Any) -> Self:
        """Update `settings` and return this estimator. If they are invalid, raise `InputError` and change nothing."""
        self._apply_settings(self._explicit_settings | settings)
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._explicit_settings.items())
        return f"{type(self).__name__}({arguments})"

    def _apply_settings(self, settings: dict[str, Any]) -> None:
        config = Config.from_layers(settings)
        config.validate_for_models([self.name])
        self.config = config
        self._explicit_settings = settings


def _get_default_settings(model_name: str, objective: Objective) -> dict[str, Any]:
    model_class = MODELS[model_name]
    defaults = Config.from_layers().get_model_settings(model_class, objective)
    return {name: value for name, value in defaults if name != "member_settings"}


def _build_signature(model_name: str) -> inspect.Signature:
    """Return a signature with the model's hyperparameters and their defaults for the ranking objective."""
    hyperparameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in _get_default_settings(model_name, "ranking").items()
    ]
    return inspect.Signature([*hyperparameters, inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)])


def _format_settings_documentation(model_name: str) -> str:
    entries = [f"{name}: {field.description}" for name, field in MODELS[model_name].Settings.model_fields.items()]
    entries.append('rating, ranking: Settings for one objective, such as `ranking={"neighbors": 80}`.')
    entries.append(f"**settings: The settings of all models: {', '.join(Settings.model_fields)}.")
    lines = [textwrap.fill(entry, 110, initial_indent=" " * 4, subsequent_indent=" " * 8) for entry in entries]
    return "\n".join(["Args:", *lines])
