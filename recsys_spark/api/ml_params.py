"""The params of `recsys_spark.ml`, with the getters and setters of MLlib's ALS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasPredictionCol, HasSeed
from pyspark.sql import DataFrame
from typing_extensions import Self

from recsys_spark.errors import InputError, SettingError, suggest_alternative
from recsys_spark.ingest.readers.spark.columns import get_column
from recsys_spark.models.registry import DEFAULT_MODEL

MODEL_SETTING_PARAMS = ("factors", "neighbors", "penalty")  # settings that are params too, for param grids
COLD_START_STRATEGIES = ("nan", "drop")
ALS_ONLY_PARAMS = (
    *("rank", "regParam", "maxIter", "alpha", "nonnegative", "numBlocks", "numUserBlocks", "numItemBlocks"),
    *("blockSize", "checkpointInterval", "intermediateStorageLevel", "finalStorageLevel"),
)


def _define_param(name: str, description: str) -> Param[Any]:
    return Param(Params._dummy(), name, description)


def _reject_als_param(name: str, error_type: type[Exception] = InputError) -> NoReturn:
    raise error_type(
        f"The ALS param '{name}' has no equivalent: the default model chooses its own hyperparameters and partitions. "
        "Remove it, or name a `model` and set `factors`, `neighbors`, `penalty` or `settings`."
    )


class RecommenderParams(HasPredictionCol, HasSeed):
    """The params that the estimator and the fitted model share."""

    userCol = _define_param("userCol", "The column of user ids, of any type.")
    itemCol = _define_param("itemCol", "The column of item ids, of any type.")
    ratingCol = _define_param("ratingCol", "The column of ratings or counts. Without it, each row is one interaction.")
    timestampCol = _define_param("timestampCol", "The column of timestamps, if any.")
    implicitPrefs = _define_param("implicitPrefs", "Whether `ratingCol` holds counts (implicit feedback) or ratings.")
    coldStartStrategy = _define_param(
        "coldStartStrategy", "`nan` keeps the rows without evidence; `drop` removes them."
    )
    model = _define_param("model", "The name of a model that `recsys-spark models` lists.")
    settings = _define_param("settings", "Any settings, as a dictionary.")
    factors = _define_param("factors", "The number of latent factors.")
    neighbors = _define_param("neighbors", "The number of nearest neighbors.")
    penalty = _define_param("penalty", "The L2 regularization strength.")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(userCol="user", itemCol="item", ratingCol="rating", timestampCol=None, implicitPrefs=False)
        self._setDefault(coldStartStrategy="nan", model=DEFAULT_MODEL, settings={}, seed=0)
        self._setDefault(**dict.fromkeys(MODEL_SETTING_PARAMS))

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        """Return, for the getter or setter of an ALS-only param, a function that raises `InputError`."""
        param_name = name[3:4].lower() + name[4:]
        if name.startswith(("get", "set")) and param_name in ALS_ONLY_PARAMS:
            return lambda *_: _reject_als_param(param_name)
        if name in ALS_ONLY_PARAMS:  # `hasParam` and `hasattr` need an AttributeError.
            _reject_als_param(name, AttributeError)
        if name in ("userFactors", "itemFactors"):
            raise AttributeError(
                f"The ALS attribute '{name}' has no equivalent, since most models have no latent factors. "
                'For nearest neighbors, call `trained.similar("items")` or `trained.similar("users")`.'
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def setParams(self, **params: Any) -> Self:
        """Set `params` by name. Raise `InputError` for an unknown name or an invalid `coldStartStrategy`."""
        for name in params:
            if name in ALS_ONLY_PARAMS:
                _reject_als_param(name)
            if not self.hasParam(name):
                names = [param.name for param in self.params]
                raise SettingError(f"Recommender has no param '{name}'. {suggest_alternative(name, names)}", name)
        _parse_cold_start_strategy(params.get("coldStartStrategy", "nan"))
        return self._set(**params)

    def select_roles(self, frame: DataFrame, *roles: str) -> DataFrame:
        """Return the columns of `frame` that the params name for `roles`, each renamed to its role."""
        return frame.select([get_column(self.getOrDefault(f"{role}Col")).alias(role) for role in roles])

    def getColdStartStrategy(self) -> str:
        return _parse_cold_start_strategy(self.getOrDefault("coldStartStrategy"))

    def setColdStartStrategy(self, value: str) -> Self:
        return self.setParams(coldStartStrategy=value)

    def setPredictionCol(self, value: str) -> Self:
        return self.setParams(predictionCol=value)

    def getUserCol(self) -> str:
        return self.getOrDefault("userCol")

    def setUserCol(self, value: str) -> Self:
        return self.setParams(userCol=value)

    def getItemCol(self) -> str:
        return self.getOrDefault("itemCol")

    def setItemCol(self, value: str) -> Self:
        return self.setParams(itemCol=value)


class EstimatorParams(RecommenderParams):
    """Adds the accessors of the params that only training reads."""

    def getRatingCol(self) -> str:
        return self.getOrDefault("ratingCol")

    def setRatingCol(self, value: str) -> Self:
        return self.setParams(ratingCol=value)

    def getTimestampCol(self) -> str | None:
        return self.getOrDefault("timestampCol")

    def setTimestampCol(self, value: str | None) -> Self:
        return self.setParams(timestampCol=value)

    def getImplicitPrefs(self) -> bool:
        return self.getOrDefault("implicitPrefs")

    def setImplicitPrefs(self, value: bool) -> Self:
        return self.setParams(implicitPrefs=value)

    def setSeed(self, value: int) -> Self:
        return self.setParams(seed=value)


def _parse_cold_start_strategy(value: object) -> str:
    if (strategy := str(value).lower()) not in COLD_START_STRATEGIES:
        raise SettingError(f"coldStartStrategy={value!r} is not allowed. Choose from: nan, drop.", "coldStartStrategy")
    return strategy
