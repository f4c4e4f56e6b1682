"""Evaluation of several models and the baselines on the same prepared data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.inference import infer_feedback
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY
from recsys_spark.engine.concurrency import allow_threads
from recsys_spark.errors import InputError, SettingError, format_flag
from recsys_spark.evaluation import splits
from recsys_spark.evaluation.leakage import check_leakage
from recsys_spark.evaluation.metrics import MetricSums
from recsys_spark.evaluation.recently_viewed import RecentlyViewed
from recsys_spark.evaluation.scoring import compute_metrics
from recsys_spark.evaluation.significance import build_verdict
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.ingest.visitors import identify_guests_by_session
from recsys_spark.models.base import FitContext
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config, validate_settings
from recsys_spark.models.registry import get_model_class
from recsys_spark.models.sequential.buy_again import BuyAgainSettings
from recsys_spark.pipeline.training import TrainingInputs, fit_model
from recsys_spark.runtime.base import Runtime, Source
from recsys_spark.runtime.sessions import is_connect_session
from recsys_spark.serving.request import check_list_length
from recsys_spark.settings import OBJECTIVES, ModelSettings, Settings

if TYPE_CHECKING:
    import pandas as pd

MLLIB_ALS = "mllib-als"
METRIC_TABLE_COLUMNS = ["model", "by", "group", "metric", "value", "low", "high", "users"]


@dataclass(frozen=True)
class Experiment:
    """The input data and how it is split. With `test`, all of `ratings` is the training set."""

    config: Config
    ratings: Source
    items: Source | None = None
    split: str | None = None
    folds: int | None = None
    test: Source | None = None
    candidates: Source | None = None
    n: int = 10
    cut: str | date | None = None  # the start time of the test set
    lists: Mapping[str, Source] = field(default_factory=dict)  # recommendation lists of external systems, by name
    user_attributes: Source | None = None
    exclude_users: Source | None = None  # users whose rows are dropped from `ratings` and `test`

    def validate_arguments(self, names: Sequence[str]) -> None:
        """Raise SettingError if the split arguments, `n` or the settings are invalid for the models in `names`."""
        splits.check_split_kind(self.split, self.folds)
        check_list_length(self.n)
        if self.cut and (self.test is not None or self.folds or self.split not in (None, "time", "sessions")):
            raise SettingError(
                f"{format_flag('cut')} defines the split, which must be time or sessions. Omit {format_flag('folds')} "
                f"and {format_flag('test')}.",
                "cut",
            )
        if self.lists and self.split == "sessions":
            raise SettingError(
                f"{format_flag('lists')} has one list for each user, and the split sessions needs one for each step. "
                f"Use {format_flag('split', 'time')}.",
                "lists",
            )
        if conflicting_names := self.lists.keys() & {*names, "popular", "buy-again"}:
            raise SettingError(
                f"The name '{min(conflicting_names)}' in {format_flag('lists')} is also the name of an evaluated "
                "model. Choose another name.",
                "lists",
            )
        self.cut_time  # noqa: B018 - raises if `cut` is not a valid timestamp
        if self.test is not None and (self.split or self.folds):
            raise SettingError(
                f"{format_flag('test')} defines the split. Omit {format_flag('split')} and {format_flag('folds')}.",
                "test",
            )
        self.config.validate_for_models(
            [get_model_class(name).name for name in names if name != MLLIB_ALS] or ["popular"]
        )

    @property
    def cut_time(self) -> datetime | None:
        """`cut` as a datetime, or None if it is not set."""
        try:
            return validate_settings(Settings, {"since": self.cut}).since
        except InputError:
            raise SettingError(
                f"{format_flag('cut', self.cut)} is not a valid timestamp. Use the format 2026-03-01 or "
                "2026-03-01T12:00.",
                "cut",
            ) from None

    def read_inputs(self, runtime: Runtime) -> TrainingInputs:
        settings = self.config.get_shared_settings()
        return TrainingInputs.read(
            runtime, settings, self.ratings, self.items, self.user_attributes, self.exclude_users
        )

    def split_inputs(
        self, inputs: TrainingInputs, model_names: Sequence[str]
    ) -> tuple[Config, str, Iterator[splits.TrainTestSplit]]:
        """Return the config for `model_names`, the split kind and an iterator over the folds.

        The config gains the feedback type or rating scale, and `seen`, as inferred from the table before splitting.
        """
        config = inputs.resolve_config(self.config, model_names)
        settings = config.get_shared_settings()
        rows = inputs.interactions
        feedback = infer_feedback(rows, settings)
        if not feedback.has_ratings:
            config = config.with_defaults({"feedback": feedback.setting_value})
        else:
            config = config.with_defaults({"scale": feedback.scale} if feedback.high > feedback.low else {})
        if self.test is not None:
            unfiltered_settings = settings.model_copy(update={"since": None, "until": None})
            test = inputs.runtime.read_rows(
                self.test, INPUT_SPECS["test"], unfiltered_settings, rows.input_format, inputs.excluded_users
            )
            if _precedes_end_of_training(test, rows):
                config = config.with_defaults({"validation": "last"})
            return config, "given", iter([splits.TrainTestSplit(rows, test)])
        kind = self.split or ("time" if self.cut else splits.get_default_kind(rows, self.folds))
        if kind in ("last", "random"):  # Test rows can have any timestamp, so a time-based validation differs.
            config = config.with_defaults({"validation": kind})
        visitors = identify_guests_by_session(inputs.log, rows) if kind == "sessions" else None
        return config, kind, splits.generate_splits(rows, kind, self.folds, settings, 0, self.cut_time, visitors)


def _precedes_end_of_training(test: Rows, training: Rows) -> bool:
    """Return whether most rows of `test` are over a day older than the end of `training`, as in leave-last-out."""
    timeline = test.stats.timeline
    is_earlier = timeline.day_end_times < training.stats.timeline.reference_time - DAY
    return bool(timeline.row_counts[is_earlier].sum() > timeline.row_counts.sum() / 2)


@dataclass
class Evaluation:
    """The result of `evaluate`: the split kind, and the metric sums by model name."""

    split: str
    settings: Settings  # with the defaults that the data decided
    sums: dict[str, MetricSums] = field(default_factory=dict)
    report_bundle: ModelBundle | None = None  # the model that the report shows: the first one, on the first fold
    report_split: splits.TrainTestSplit | None = None
    test_user_count: int = 0  # summed over the folds
    fold_count: int = 0

    @property
    def verdict(self) -> str:
        """The comparison of the two best models, as text."""
        return build_verdict(self.sums, self.test_user_count, self.fold_count)

    @property
    def structure(self) -> dict[str, dict[str, Any]]:
        """What the first model selected, as settings by objective."""
        models = self.report_bundle.models if self.report_bundle else {}
        return {objective: structure for objective, model in models.items() if (structure := model.get_structure())}

    @property
    def table(self) -> pd.DataFrame:
        """One row per model, group and metric, with the columns COLUMNS."""
        import pandas as pd

        return pd.DataFrame(
            [(name, *row) for name, sums in self.sums.items() for row in sums.iter_rows()], columns=METRIC_TABLE_COLUMNS
        )


def list_baselines(settings: Settings) -> list[str]:
    """Return the names of the baseline models, which include buy-again if `settings` allow repeats."""
    return ["popular", "buy-again"] if settings.allows_repeats else ["popular"]


def evaluate(runtime: Runtime, names: Sequence[str], experiment: Experiment) -> Evaluation:
    """Train and score the models in `names` and the baselines on each fold of `experiment`.

    Returns:
        The metrics of the models and of `experiment.lists`, summed over the folds.

    Raises:
        SettingError: If the arguments of `experiment` are invalid or conflict.
        DataError: If a table cannot be used, or the test set leaks training rows.
    """
    experiment.validate_arguments(names)
    inputs = experiment.read_inputs(runtime)
    config, kind, fold_splits = experiment.split_inputs(inputs, [name for name in names if name != MLLIB_ALS])
    settings = config.get_shared_settings()
    names = list(dict.fromkeys([*names, *list_baselines(settings)]))
    model_names = [name for name in names if name != MLLIB_ALS]
    if kind == "sessions":
        names.append(RecentlyViewed.name)
    result = Evaluation(kind, settings)
    input_format = inputs.interactions.input_format
    candidates = runtime.read_inputs({"candidates": experiment.candidates}, settings, input_format).get("candidates")
    external_lists = {
        name: runtime.read_rows(source, INPUT_SPECS["lists"], settings, input_format)
        for name, source in experiment.lists.items()
    }
    for split in fold_splits:
        training_row_count = split.training.stats.row_count
        test_row_count = split.test.stats.row_count
        run_log.log.info(f"Split: {kind}; {training_row_count:,} training rows, {test_row_count:,} test rows")
        run_log.record_fact(
            "data",
            "split",
            {"kind": kind, "folds": experiment.folds, "test_rows": test_row_count, "dates": _get_date_ranges(split)},
        )
        data = inputs.prepare_dataset(model_names, config, split.training, has_cold_items=kind == "new-items")
        # Without repeats, the metrics skip every test pair that is a training pair.
        if kind == "given" and data.settings.allows_repeats and not data.settings.allow_test_overlap:
            check_leakage(data, split.training, split.test)
        result.test_user_count += len(split.test.ids["user"])
        result.fold_count += 1
        for name in names:
            if name == MLLIB_ALS:
                bundle = _fit_mllib_als(runtime, data)
            elif name == RecentlyViewed.name:
                baseline = RecentlyViewed.fit(FitContext(data, BuyAgainSettings(), "ranking"))
                bundle = ModelBundle(data, {"ranking": baseline})
            else:
                bundle = fit_model(name, config, data)
                result.report_bundle = result.report_bundle or bundle
                result.report_split = result.report_split or split
            with run_log.log_stage(f"Score {name}"):
                sums = compute_metrics(bundle.copy_without_cache(), split, experiment.n, candidates)
            result.sums[name] = result.sums.get(name, MetricSums()) + sums
        for name, list_rows in external_lists.items():
            sums = compute_metrics(bundle.copy_without_cache(), split, experiment.n, candidates, list_rows)
            result.sums[name] = result.sums.get(name, MetricSums()) + sums
    return result


def _fit_mllib_als(runtime: Runtime, data: Dataset) -> ModelBundle:
    spark = runtime.get_spark_runtime(f"{MLLIB_ALS} is part of Spark").spark
    from recsys_spark.evaluation.als import MllibALS

    with allow_threads(not is_connect_session(spark)):  # There, MLlib works only in the thread that has the session.
        return ModelBundle.fit(MllibALS, data, dict.fromkeys(OBJECTIVES, ModelSettings()))


def _get_date_ranges(split: splits.TrainTestSplit) -> dict[str, list[str]]:
    """Return the first and last date of the training set and of the test set, if they have timestamps."""
    timelines = {"training": split.training.stats.timeline, "test": split.test.stats.timeline}
    return {
        name: [
            str(np.datetime64(int(time), "s"))[:10] for time in (timeline.day_end_times[0], timeline.last_valid_time)
        ]
        for name, timeline in timelines.items()
        if len(timeline.day_end_times) and split.training.input_format.time_format.has_dates
    }


def summarize_metrics(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the overall metric values in `table`, an `Evaluation.table`, by model and metric name."""
    overall = table[table["by"] == "all"]
    return {
        str(name): dict(zip(rows["metric"], rows["value"], strict=True))
        for name, rows in overall.groupby("model", sort=False)
    }
