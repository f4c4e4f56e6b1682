"""The runtime interface, and the reading of inputs through it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from recsys_spark import run_log
from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.dataset.partitioning import DatasetSize, Partitioning
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.blocks import Engine
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.files import Path
from recsys_spark.ingest import rows
from recsys_spark.ingest.schema.inference import infer_plan
from recsys_spark.ingest.specs import INPUT_SPECS, InputSpec
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings, ModelSettings, Settings

if TYPE_CHECKING:
    from recsys_spark.runtime.spark import SparkRuntime

# A Spark, pandas or polars DataFrame, an Arrow table, a path, "table:db.name", or a list of ids.
Source = Any


class Runtime(ABC):
    memory_engine: MemoryEngine

    @abstractmethod
    def open_path(self, path: str | os.PathLike[str]) -> Path:
        """Return `path` on its file system."""

    @abstractmethod
    def open_table(self, source: Source, spec: InputSpec, settings: InputSettings) -> Table:
        """Return the unparsed rows of `source` that satisfy the setting `where`."""

    @abstractmethod
    def choose_engine(self, settings: Settings, size: DatasetSize, estimated_bytes: int) -> Engine:
        """Return the engine for data of `size`, whose blocks and model state need `estimated_bytes`."""

    @abstractmethod
    def get_spark_runtime(self, reason: str) -> SparkRuntime:
        """Return the runtime of a Spark session. `reason` says what needs it, in a log line or an error."""

    @abstractmethod
    def use_work_directory(self, directory: Path) -> AbstractContextManager[None]:
        """Return a context in which training may keep temporary files in `directory`."""

    def release_cache(self) -> None:  # noqa: B027 - only Spark's cache is freed asynchronously
        """Wait until the blocks that are no longer referenced have been freed."""

    @abstractmethod
    def count_spark_jobs(self) -> int:
        """Return the number of Spark jobs that have started."""

    def choose_partitioning(
        self, settings: Settings, model_settings: Sequence[ModelSettings], size: DatasetSize
    ) -> Partitioning:
        """Return the engine and the block size for data of `size`, which models with `model_settings` will use."""
        partitioning = Partitioning.from_settings(self.memory_engine, settings.memory_budget, model_settings)
        if settings.engine == "memory":
            return partitioning
        engine = self.choose_engine(settings, size, partitioning.estimate_bytes(size))
        return Partitioning.from_settings(engine, self.get_block_budget(settings, engine), model_settings)

    def get_block_budget(self, settings: Settings, engine: Engine) -> int:
        """Return the memory that one block of `engine` may use."""
        return settings.memory_budget

    def read_rows(
        self,
        source: Source,
        spec: InputSpec,
        settings: InputSettings,
        trained: InputFormat | None = None,
        excluded_users: Rows | None = None,
    ) -> Rows:
        """Parse and validate `source`, without the rows of `excluded_users`. `trained` is the training log's format."""
        with run_log.log_stage(f"Read {spec.purpose}"):
            planned = infer_plan(self.open_table(source, spec, settings), settings, trained)
            if excluded_users and "user" in planned.plan.columns:
                planned = rows.exclude_users(planned, excluded_users, settings)
            return rows.read_rows(planned, settings, trained)

    def read_excluded_users(
        self, source: Source | Rows | None, settings: InputSettings, trained: InputFormat | None = None
    ) -> Rows | None:
        """Read the input `exclude_users`, unless it has been read already. Return None if it is absent or empty."""
        if source is None:
            return None
        users = (
            source
            if isinstance(source, Rows)
            else self.read_rows(source, INPUT_SPECS["exclude_users"], settings, trained)
        )
        return users if users.stats.row_count else None

    def read_inputs(
        self, sources: Mapping[str, Source | Rows | None], settings: InputSettings, trained: InputFormat | None = None
    ) -> dict[str, Rows]:
        """Read `sources`, by purpose, without the users in `exclude_users`. Omit those that are None or empty."""
        excluded = self.read_excluded_users(sources.get("exclude_users"), settings, trained)
        inputs = {
            purpose: source
            if isinstance(source, Rows)
            else self.read_rows(source, INPUT_SPECS[purpose], settings, trained, excluded)
            for purpose, source in {**sources, "exclude_users": excluded}.items()
            if source is not None
        }
        return {purpose: table_rows for purpose, table_rows in inputs.items() if table_rows.stats.row_count}
