"""A saved model as an MLflow pyfunc model, which needs neither Spark nor Java."""

from __future__ import annotations

import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array
from packaging.requirements import Requirement

from recsys_spark.api.online import OnlineModel, open_model
from recsys_spark.dataset.ids import format_ids
from recsys_spark.remote_files import open_arrow_path
from recsys_spark.results import MANIFEST, PRODUCT
from recsys_spark.settings import DEFAULT_LIST_LENGTH
from recsys_spark.storage import manifest, models

PRIVATE_SETTINGS = ("where",)  # It may name users.


def save_model(model_directory: str | os.PathLike[str], path: str | os.PathLike[str], **arguments: Any) -> None:
    """Write the model in `model_directory` to the new directory `path`, as an MLflow model.

    `model_directory` is any path that `open_model` accepts. `arguments` are those of `mlflow.pyfunc.save_model`.
    """
    with _prepare_model(model_directory) as defaults:
        mlflow.pyfunc.save_model(os.fspath(path), **defaults | arguments)


def log_model(model_directory: str | os.PathLike[str], name: str = "model", **arguments: Any) -> ModelInfo:
    """Log the model in `model_directory` to the active run, with its settings and its validation metrics.

    `arguments` are those of `mlflow.pyfunc.log_model`, such as `registered_model_name`.
    """
    with _prepare_model(model_directory) as defaults:
        settings = defaults["metadata"]["settings"]
        model_info = mlflow.pyfunc.log_model(name=name, **{"params": settings} | defaults | arguments)
    if mlflow.active_run():
        logged_names = mlflow.get_run(mlflow.active_run().info.run_id).data.params  # A run's params are immutable.
        mlflow.log_params({key: value for key, value in settings.items() if key not in logged_names})
    mlflow.log_metrics(defaults["metadata"]["metrics"], model_id=model_info.model_id)
    return model_info


class RecommenderWrapper:
    def __init__(self, model: OnlineModel) -> None:
        self.model = model
        self.has_integer_items = pa.types.is_integer(model.bundle.data.items.type)

    def get_raw_model(self) -> OnlineModel:
        return self.model

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return `items` and `scores` for each row of `model_input`. An unknown `user` gets the popular items."""
        n = (params or {}).get("n", DEFAULT_LIST_LENGTH)
        lists = [self.model.recommend(None if pd.isna(user) else user, n) for user in model_input["user"].tolist()]
        columns = {
            "items": [self._convert_ids([entry.item for entry in entries]) for entries in lists],
            "scores": [[float(entry.score) for entry in entries] for entries in lists],
        }
        return pd.DataFrame(columns, index=model_input.index)

    def _convert_ids(self, ids: list[Any]) -> list[Any]:
        return (
            ids if self.has_integer_items else format_ids(pa.array(ids, self.model.bundle.data.items.type)).to_pylist()
        )


def _load_pyfunc(data_path: str) -> RecommenderWrapper:
    """The entry point that MLflow calls. Compiling the kernels during a request could exceed its timeout."""
    model = open_model(data_path)
    model.recommend(format_ids(model.bundle.data.users.ids[:1])[0].as_py())
    return RecommenderWrapper(model)


@contextmanager
def _prepare_model(model_directory: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Copy the model without the lists beside it, and yield MLflow's arguments for the copy."""
    source, _ = models.locate_model(models.resolve_published_model(open_arrow_path(model_directory)))
    description = manifest.read_manifest(source) or {}
    with tempfile.TemporaryDirectory() as directory:
        copy = open_arrow_path(directory) / "model"
        for name in [*description["files"], MANIFEST]:
            (copy / name).write((source / name).read())
        settings = {"model": description.get("model"), **description.get("settings", {})}
        yield {
            "loader_module": __name__,
            "data_path": str(copy),
            "code_paths": [str(pathlib.Path(__file__).parent)],  # The package itself is on no index.
            "pip_requirements": _list_requirements(),
            "signature": _build_signature(open_model(str(copy))),
            "metadata": {
                "settings": {
                    key: str(value) for key, value in _flatten_mapping(settings) if key not in PRIVATE_SETTINGS
                },
                "metrics": _get_validation_metrics(description),
            },
        }


def _build_signature(model: OnlineModel) -> ModelSignature:
    data = model.bundle.data
    user_type, item_type = (
        "long" if pa.types.is_integer(index.type) else "string" for index in (data.users, data.items)
    )
    return ModelSignature(
        Schema([ColSpec(user_type, "user")]),
        Schema([ColSpec(Array(item_type), "items"), ColSpec(Array("double"), "scores")]),
        ParamSchema([ParamSpec("n", "long", DEFAULT_LIST_LENGTH)]),
    )


def _list_requirements() -> list[str]:
    """Return the installed versions of the dependencies, without Spark. The full MLflow may conflict with them."""
    requirements = map(Requirement, metadata.requires(PRODUCT) or [])
    names = [entry.name for entry in requirements if not entry.marker or entry.marker.evaluate({"extra": ""})]
    return [f"{name}=={metadata.version(name)}" for name in names if name != "pyspark"] + [
        f"mlflow-skinny=={mlflow.__version__}"
    ]


def _get_validation_metrics(description: Mapping[str, Any]) -> dict[str, float]:
    """Return the numbers that model selection recorded in the manifest `description`."""
    numbers = _flatten_mapping(description.get("blend", {}), "validation.")
    return {key: value for key, value in numbers if isinstance(value, float)}


def _flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of `values` that are not None, under dotted names."""
    for key, value in values.items():
        if isinstance(value, Mapping) and key != "events":  # Event types are users' text, and may be invalid names.
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
