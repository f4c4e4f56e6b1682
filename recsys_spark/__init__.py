"""Recommender models on Spark.

from recsys_spark import Auto, open_model
model = Auto().fit(log)
model.recommend(n=10)
model.save("model")
open_model("model").recommend("user 7")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsys_spark.errors import DataError as DataError
from recsys_spark.errors import GateError as GateError
from recsys_spark.errors import InputError as InputError
from recsys_spark.errors import SettingError as SettingError
from recsys_spark.errors import StorageError as StorageError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from recsys_spark.api.estimators import *  # noqa: F403
    from recsys_spark.api.evaluation import evaluate as evaluate
    from recsys_spark.api.model import Model as Model
    from recsys_spark.api.model import load as load
    from recsys_spark.api.online import OnlineModel as OnlineModel
    from recsys_spark.api.online import open_model as open_model
else:  # Names are imported on first use: executors need only the kernels, and `open_model` needs no Spark.
    _MODULE_BY_NAME = {
        "Model": "api.model",
        "load": "api.model",
        "OnlineModel": "api.online",
        "open_model": "api.online",
        "evaluate": "api.evaluation",
    }
    _ERROR_NAMES = ("InputError", "DataError", "GateError", "SettingError", "StorageError")

    def _import_estimators() -> dict[str, type]:
        estimators = import_module("recsys_spark.api.estimators").ESTIMATORS.values()
        return {estimator.__name__: estimator for estimator in estimators}

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [*_import_estimators(), *_MODULE_BY_NAME, *_ERROR_NAMES]
        if name in _MODULE_BY_NAME:
            return getattr(import_module(f"recsys_spark.{_MODULE_BY_NAME[name]}"), name)
        if name[0].isupper() and name in _import_estimators():
            return _import_estimators()[name]
        raise AttributeError(f"module 'recsys_spark' has no attribute {name!r}")
