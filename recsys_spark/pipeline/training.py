"""Reading the training inputs, dataset preparation, and training for models by name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from recsys_spark import run_log
from recsys_spark.dataset.attributes import Attributes, AttributeTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.repeats import Seen, choose_seen
from recsys_spark.dataset.id_matching import require_same_spelling
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.dataset.partitioning import DatasetSize
from recsys_spark.dataset.preparation import build_dataset
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.timeline import DAY
from recsys_spark.engine.machine import release_free_memory
from recsys_spark.errors import DataError, SettingError, format_flag
from recsys_spark.ingest import log_catalog, rows
from recsys_spark.ingest.attributes import read_user_attributes
from recsys_spark.ingest.items import read_items
from recsys_spark.ingest.schema.columns import explode_item_array
from recsys_spark.ingest.schema.inference import PlannedTable, infer_plan
from recsys_spark.ingest.schema.joins import choose_join_columns
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config
from recsys_spark.models.registry import get_model_class
from recsys_spark.runtime.base import Runtime, Source
from recsys_spark.settings import OBJECTIVES, Settings

FEATURE_ENTRIES_PER_INTERACTION = 4  # This many item feature entries cost about as much as one interaction.


@dataclass(frozen=True)
class TrainingInputs:
    """The parsed interactions, and the tables that are parsed once the models are known."""

    runtime: Runtime
    interactions: Rows
    log: PlannedTable  # the source of `interactions`
    catalog: PlannedTable | None
    user_attributes: Source | None
    excluded_users: Rows | None

    @classmethod
    def read(
        cls,
        runtime: Runtime,
        settings: Settings,
        ratings: Source,
        items: Source | None = None,
        user_attributes: Source | None = None,
        exclude_users: Source | Rows | None = None,
    ) -> "TrainingInputs":
        """Read `ratings` without the users in `exclude_users`, by the item column that it shares with `items`."""
        excluded = runtime.read_excluded_users(exclude_users, settings)
        with run_log.log_stage("Read ratings"):
            log_table = explode_item_array(runtime.open_table(ratings, INPUT_SPECS["ratings"], settings), settings)
            catalog = log_column = None
            if items is not None:
                catalog_table = runtime.open_table(items, INPUT_SPECS["items"], settings)
                log_column, catalog_column = choose_join_columns(log_table, catalog_table, settings) or (None, None)
                catalog = infer_plan(catalog_table, settings, item_column=catalog_column)
            log = infer_plan(log_table, settings, item_column=log_column)
            if catalog is None:
                log = replace(
                    log, plan=replace(log.plan, feature_columns=log_catalog.find_feature_columns(log, settings))
                )
            if excluded:
                log = rows.exclude_users(log, excluded, settings)
            interactions = rows.read_rows(log, settings)
        input_format = replace(
            interactions.input_format, catalog_column=catalog.plan.columns["item"] if catalog else None
        )
        return cls(runtime, replace(interactions, input_format=input_format), log, catalog, user_attributes, excluded)

    def resolve_config(self, config: Config, model_names: Sequence[str], previous_seen: Seen | None = None) -> Config:
        """Return `config` with the defaults that depend on the interactions, and with `seen=auto` decided."""
        if any(get_model_class(name).default_seen == "auto" for name in model_names):
            config = config.with_defaults({"seen": "auto"})
        time_format = self.interactions.input_format.time_format
        if not time_format.has_durations and time_format.step == DAY:  # Few order numbers mean a count for each user.
            config = config.with_defaults({"validation": "last"})
        settings = config.get_shared_settings()
        if settings.seen != "auto":
            return config
        return config.with_overrides({"seen": choose_seen(self.interactions, settings, previous_seen)})

    def prepare_dataset(
        self,
        model_names: Sequence[str],
        config: Config,
        training_rows: Rows | None = None,
        has_cold_items: bool = False,
    ) -> Dataset:
        """Build one dataset that all models in `model_names` can be trained on.

        Args:
            model_names: The models, which determine the item features to extract and the partitioning.
            config: The settings and hyperparameters, from `resolve_config`.
            training_rows: The subset of the interactions to train on, by default all.
            has_cold_items: Whether a catalog from the log keeps the items that `training_rows` lacks.

        Raises:
            SettingError: If `encoder` is set without item text.
            InputError: If a table is invalid.
        """
        interactions = training_rows or self.interactions
        model_classes = [get_model_class(name) for name in model_names]
        settings = config.get_shared_settings()
        if any(model_class.uses_timestamps for model_class in model_classes):
            interactions.require_unambiguous_timestamps()
        if settings.encoder and not (self.catalog or self.log.plan.feature_columns):
            raise SettingError(f"encoder needs the items' text. Pass {format_flag('items')}.", "encoder")

        size = DatasetSize(interactions.stats.row_count, len(interactions.ids["user"]), len(interactions.ids["item"]))
        item_table = None
        if self.catalog or self.log.plan.feature_columns:
            feature_kinds = {kind for model_class in model_classes for kind in model_class.item_feature_kinds}
            with run_log.log_stage("Read items"):
                catalog = self.catalog or self._extract_catalog(
                    settings, self.interactions if has_cold_items else interactions
                )
                item_table = read_items(catalog, settings, feature_kinds)
            item_ids = item_table.rows.ids["item"]
            feature_entry_count = int(item_table.estimate_entry_counts(Index.from_ids(item_ids)).sum())
            entry_count = size.entry_count + feature_entry_count // FEATURE_ENTRIES_PER_INTERACTION
            size = DatasetSize(entry_count, size.user_count, max(size.item_count, len(item_ids)))
        model_settings = [
            config.get_model_settings(model_class, objective)
            for model_class in model_classes
            for objective in settings.objectives
        ]
        partitioning = self.runtime.choose_partitioning(settings, model_settings, size)
        run_log.log.info("Engine: %s", partitioning.engine.name)

        attributes = None
        if self.user_attributes is not None:
            attributes = read_attributes(
                self.runtime, self.user_attributes, settings, interactions.input_format, self.excluded_users
            )
        dataset = build_dataset(settings, partitioning, interactions, item_table, attributes)
        release_free_memory()  # The allocators would keep the buffers of parsing throughout training.
        return dataset

    def _extract_catalog(self, settings: Settings, interactions: Rows) -> PlannedTable:
        """Return the log's item columns for the items of `interactions`, so that a test set's items stay unknown."""
        table = log_catalog.extract_catalog(self.log, Index(interactions.ids["item"]), self.runtime.memory_engine)
        return infer_plan(table, settings, item_column=log_catalog.ITEM)


def read_attributes(
    runtime: Runtime,
    source: Source,
    settings: Settings,
    trained: InputFormat,
    excluded_users: Rows | None,
    stored: Attributes | None = None,
) -> AttributeTable:
    """Read the user table `source` without `excluded_users`: all its attributes, or those that a model has `stored`."""
    with run_log.log_stage("Read user attributes"):
        planned = infer_plan(runtime.open_table(source, INPUT_SPECS["user_attributes"], settings), settings, trained)
        attributes = read_user_attributes(planned, settings, stored)
    if excluded_users is None:
        return attributes
    excluded_ids = excluded_users.ids["user"]
    require_same_spelling(excluded_users.name, "user", excluded_ids, Index(attributes.ids), settings)
    is_kept = Index(excluded_ids).find_indices(attributes.ids) < 0
    if not is_kept.any():
        raise DataError(
            f"{attributes.name} contains only users that {excluded_users.name} excludes. Check both tables.",
            attributes.name,
        )
    columns = {name: values.filter(is_kept) for name, values in attributes.columns.items()}
    return replace(attributes, ids=attributes.ids.filter(is_kept), columns=columns)


def fit_model(model_name: str, config: Config, dataset: Dataset) -> ModelBundle:
    """Train the model `model_name` on `dataset` with the hyperparameters in `config`, and return its bundle."""
    model_class = get_model_class(model_name)
    settings_by_objective = {objective: config.get_model_settings(model_class, objective) for objective in OBJECTIVES}
    return ModelBundle.fit(model_class, dataset, settings_by_objective)
