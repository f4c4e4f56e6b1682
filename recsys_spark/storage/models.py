"""Saved models: the dataset in `data/`, one directory for each objective's fitted model, and model.json."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import tomli_w

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.partitioning import DatasetSize, Partitioner, Partitioning
from recsys_spark.dataset.stored_rules import StoredRule
from recsys_spark.errors import StorageError
from recsys_spark.files import Path
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config
from recsys_spark.models.registry import get_model_class
from recsys_spark.results import LATEST_RUN_FILE, MANIFEST, find_published_run
from recsys_spark.settings import OBJECTIVES, SIDES
from recsys_spark.storage import manifest, migration
from recsys_spark.storage.manifest import MODEL_FILE
from recsys_spark.storage.output import resolve_readable_directory
from recsys_spark.storage.state import Description, StateReader, StateWriter

CHOICES_FILE = "choices.toml"  # a config file that lets the next training skip automatic selection


def describe_model(bundle: ModelBundle) -> dict[str, Any]:
    """Return the name of the model in `bundle` and all its settings, including defaults."""
    settings_by_objective = {
        objective: model.settings.model_dump(mode="json") for objective, model in bundle.models.items()
    }
    settings = bundle.settings.model_dump(mode="json") | settings_by_objective
    return {"model": bundle.primary_model.name, "settings": settings}


def save_model(directory: Path, bundle: ModelBundle) -> None:
    """Write the dataset, fitted models and rules of `bundle` to `directory`."""
    writer = StateWriter(directory, bundle.data.engine)
    distinct_models = {objective: model for objective, model in bundle.models.items() if model.objective == objective}
    data_description, model_descriptions = writer.engine.run_in_parallel(
        lambda: writer.write_record(bundle.data, "data"), lambda: writer.write_values(distinct_models, "")
    )
    choices_by_objective = {
        str(objective): choices for objective, model in bundle.models.items() if (choices := model.get_choices())
    }
    if choices_by_objective:
        config = {"model": bundle.primary_model.name, "seen": bundle.settings.seen, **choices_by_objective}
        (directory / CHOICES_FILE).write(tomli_w.dumps(config).encode())
    description = describe_model(bundle) | {
        "data": data_description,
        "fits": model_descriptions,
        "newcomers": writer.write_value(bundle.cold_start_model, "newcomers"),
        "list_rules": {
            purpose: writer.write_record(rule, f"list_rules/{purpose}") for purpose, rule in bundle.rules.items()
        },
    }
    (directory / MODEL_FILE).write(json.dumps(description, indent=2, ensure_ascii=False).encode())


def load_model(path: Path, config: Config, partitioner: Partitioner) -> ModelBundle:
    """Load the model at `path`, which is a saved model or the output directory of `run`.

    `config` overrides the serving settings, and `partitioner` selects the engine and the block layouts.
    Raise StorageError if the model is missing, incomplete or corrupt, or has a newer format version.
    """
    with manifest.translate_corruption_errors(path):
        directory, format_version = locate_model(path)
        description = json.loads((directory / MODEL_FILE).read())
        if format_version == 1:
            description = migration.migrate_format_1(description)
        model_class = get_model_class(description["model"])
        saved_settings = description["settings"] | {"engine": "auto"}
        settings_by_objective = {
            objective: model_class.Settings(**saved_settings.pop(objective))
            for objective in OBJECTIVES
            if objective in saved_settings
        }
        settings = config.get_serving_settings(saved_settings, model_class, settings_by_objective)
        create_partitioning = partial(partitioner, settings, list(settings_by_objective.values()))

        entry_counts = {
            side: StateReader(directory).read_value(description["data"][f"{side[:-1]}_loads"]) for side in SIDES
        }
        size = DatasetSize(int(entry_counts["users"].sum()), len(entry_counts["users"]), len(entry_counts["items"]))
        partitioning = create_partitioning(size)
        layouts = {side: partitioning.create_layout(entry_counts[side], side) for side in SIDES}
        reader = StateReader(directory, partitioning.engine, layouts)
        data = reader.read_record(Dataset, description["data"], settings=settings, partitioning=partitioning)
        if format_version == 1:
            data = migration.recount_user_pairs(data)
        reader = replace(reader, data=data)
        return replace(
            ModelBundle.from_models(data, reader.read_values(description["fits"]), settings_by_objective),
            cold_start_model=reader.read_value(description["newcomers"]),
            rules={
                purpose: _load_rule(directory, entries, create_partitioning)
                for purpose, entries in description.get("list_rules", {}).items()  # Formats 1 and 2 have none.
            },
        )


def _load_rule(
    directory: Path, entries: Description, create_partitioning: Callable[[DatasetSize], Partitioning]
) -> StoredRule:
    """Read a stored rule. The engine for its pairs is selected by their own size, independently of the model's."""
    reader = StateReader(directory)
    pair_counts = reader.read_value(entries["pair_counts"])
    if pair_counts is not None:
        partitioning = create_partitioning(DatasetSize(int(pair_counts.sum()), len(pair_counts), 0))
        reader = StateReader(directory, partitioning.engine, {"users": partitioning.create_layout(pair_counts)})
    return reader.read_record(StoredRule, entries)


def locate_model(path: Path) -> tuple[Path, int]:
    """Find and verify the model at `path`. Return its directory and its format version."""
    path = resolve_readable_directory(path)
    if not path.exists():
        raise StorageError(
            f"{path} does not exist. Pass the output directory of `train`, or DIR/model of a `run`.", path
        )
    for directory in (path, path / "model"):
        model_manifest = manifest.read_manifest(directory)
        if model_manifest and (
            not isinstance(model_manifest.get("files"), dict) or MODEL_FILE in model_manifest["files"]
        ):
            manifest.verify_files(directory, model_manifest)
            return directory, model_manifest["format_version"]
    raise StorageError(
        f"{path} is not a finished model: it has no {MANIFEST} that lists {MODEL_FILE}. Pass the output directory of "
        "`train`.",
        path,
    )


def resolve_published_model(path: Path) -> Path:
    """Return the model of the published run if `path` is the root of nightly runs, and otherwise `path`.

    Raise StorageError if `latest.json` is corrupt and no run has finished.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):  # The file may be missing or corrupt.
        return path / json.loads((path / LATEST_RUN_FILE).read())["name"] / "run/model"
    if path.is_directory() and (record := find_published_run(path)):
        return path / record["name"] / "run/model"
    if (path / LATEST_RUN_FILE).exists():
        raise StorageError(
            f"{path / LATEST_RUN_FILE} is corrupt, and no run there has finished. Run `nightly` again.",
            path / LATEST_RUN_FILE,
        )
    return path
