"""Hyperparameter search with Optuna over a model's declared ranges, on a validation set split from the training set."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from recsys_spark import run_log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.errors import DataError, InputError, SettingError, format_flag, import_optional
from recsys_spark.evaluation import splits
from recsys_spark.evaluation.evaluate import Experiment
from recsys_spark.evaluation.scoring import compute_metrics
from recsys_spark.models.base import FittedModel
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config
from recsys_spark.models.registry import get_model_class
from recsys_spark.pipeline.training import fit_model
from recsys_spark.runtime.base import Runtime
from recsys_spark.settings import Objective

METRIC_BY_OBJECTIVE = {"rating": "rmse", "ranking": "ndcg"}


def get_search_ranges(name: str, config: Config) -> dict[str, Any]:
    """Return the search ranges of the model `name`, except for the hyperparameters that `config` sets.

    Raises:
        SettingError: If no hyperparameter is left to tune.
        InputError: If Optuna is not installed.
    """
    import_optional("optuna", "tune")
    ranges = _drop_fixed_ranges(get_model_class(name).Settings.ranges, config)
    if not ranges and not get_model_class(name).member_classes:
        raise SettingError(
            f"{name} has no hyperparameter left to tune. Choose another model, or set fewer of its settings.", "model"
        )
    return ranges


def _drop_fixed_ranges(ranges: dict[str, Any], config: Config) -> dict[str, Any]:
    fixed_names = {entry.name for entry in config.entries}
    return {key: search_range for key, search_range in ranges.items() if key.rpartition(".")[2] not in fixed_names}


def _select_effective_ranges(ranges: dict[str, Any], config: Config, model: FittedModel[Any]) -> dict[str, Any]:
    """Return the `ranges` that can affect the results of `model`. For a blend, add those of its selected members."""
    if members := model.get_members().items():
        member_ranges = {
            f"{name}.{key}": search_range
            for name, member in members
            for key, search_range in _select_effective_ranges(member.Settings.ranges, config, member).items()
        }
        ranges = ranges | _drop_fixed_ranges(member_ranges, config)
    unused_keys = {"rating": ("offered",), "ranking": ("damping", "correlation")}[model.objective]
    unused_keys += model.settings.list_unused_settings()
    return {key: search_range for key, search_range in ranges.items() if key not in unused_keys}


def tune(runtime: Runtime, name: str, experiment: Experiment) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Tune the model `name` on `experiment`. The test set that `evaluate` uses with the same split is never read.

    Returns:
        The best config as a table, and all trials.

    Raises:
        SettingError: If no hyperparameter is left to tune.
        DataError: If the validation set is too small to compute the metric.
    """
    ranges = get_search_ranges(name, experiment.config)
    inputs = experiment.read_inputs(runtime)
    config, kind, fold_splits = experiment.split_inputs(inputs, [name])
    training = next(fold_splits).training
    settings = config.get_shared_settings()
    validation_kind = splits.get_default_kind(training, None) if kind == "given" else kind
    validation_split = next(splits.generate_splits(training, validation_kind, None, settings, salt=1))
    data = inputs.prepare_dataset([name], config, validation_split.training, has_cold_items=kind == "new-items")
    best_overrides: dict[str, Any] = {}
    trials = []
    timeout_seconds = settings.time_budget / len(data.objectives)
    for objective in data.objectives:
        with run_log.log_stage(f"Tune {name} for {objective}"):
            objective_trials = _run_search(
                name, config, data, validation_split, experiment.n, objective, ranges, timeout_seconds
            )
        best_trial = (min if objective == "rating" else max)(objective_trials, key=lambda trial: trial["value"])
        default_value = objective_trials[0]["value"]
        run_log.log.info(
            f"{METRIC_BY_OBJECTIVE[objective]}: {default_value:.4f} with the defaults, {best_trial['value']:.4f} "
            f"in the best of {len(objective_trials)} trials"
        )
        best_overrides |= {f"{objective}.{key}": value for key, value in best_trial["settings"].items()}
        trials += objective_trials
    return {"model": name} | experiment.config.with_overrides(best_overrides).as_table(), trials


def _run_search(
    name: str,
    config: Config,
    data: Dataset,
    validation_split: splits.TrainTestSplit,
    n: int,
    objective: Objective,
    ranges: dict[str, Any],
    timeout_seconds: float,
) -> list[dict[str, Any]]:
    """Run trials for `timeout_seconds` and return them. The first uses the defaults, so the best is never worse."""
    optuna = import_optional("optuna", "tune")
    deadline = time.monotonic() + timeout_seconds
    objective_data = replace(data, settings=data.settings.model_copy(update={"objective": objective}))
    trials = []

    def run_trial(overrides: dict[str, Any], bundle: ModelBundle | None = None) -> float:
        qualified_overrides = {f"{objective}.{key}": value for key, value in overrides.items()}
        bundle = bundle or fit_model(name, config.with_overrides(qualified_overrides), objective_data)
        metric_values = {row[:3]: row[3] for row in compute_metrics(bundle, validation_split, n).iter_rows()}
        if (value := metric_values.get(("all", "all", METRIC_BY_OBJECTIVE[objective]))) is None:
            raise DataError(
                "The validation set is too small to compare hyperparameters. Use more data, or another "
                f"{format_flag('split')}."
            )
        trials.append(
            {"objective": objective, "metric": METRIC_BY_OBJECTIVE[objective], "value": value, "settings": overrides}
        )
        return value

    def suggest_value(trial: Any, key: str, search_range: Any) -> Any:
        if isinstance(search_range, list):
            return trial.suggest_categorical(key, search_range)
        return (trial.suggest_int if isinstance(search_range[0], int) else trial.suggest_float)(
            key, *search_range, log=True
        )

    default_bundle = fit_model(name, config, objective_data)
    run_trial({}, default_bundle)
    ranges = _select_effective_ranges(ranges, config, default_bundle.models[objective])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=data.settings.seed % 2**32)
    study = optuna.create_study(direction="minimize" if objective == "rating" else "maximize", sampler=sampler)
    if ranges and (remaining_seconds := deadline - time.monotonic()) > 0:
        study.optimize(
            lambda trial: run_trial(
                {key: suggest_value(trial, key, search_range) for key, search_range in ranges.items()}
            ),
            timeout=remaining_seconds,
            catch=InputError,  # Skip a trial that diverges.
        )
    return trials
