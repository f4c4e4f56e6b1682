"""Batch inference with a trained model, on any runtime."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
from typing_extensions import Self

from recsys_spark import run_log
from recsys_spark.dataset.attributes import require_user_attributes
from recsys_spark.dataset.ids import Index, to_id_array
from recsys_spark.dataset.partitioning import DatasetSize
from recsys_spark.dataset.preparation import add_item_table
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.stored_rules import RULE_PURPOSES, build_stored_rules
from recsys_spark.engine.memory_errors import translate_memory_errors
from recsys_spark.errors import InputError, SettingError, format_flag, suggest_alternative
from recsys_spark.evaluation import report
from recsys_spark.evaluation.report_data import collect_report_data
from recsys_spark.files import Path
from recsys_spark.ingest.items import read_items
from recsys_spark.ingest.readers.frames import is_frame
from recsys_spark.ingest.schema.inference import infer_plan
from recsys_spark.ingest.specs import INPUT_SPECS, PAIR
from recsys_spark.kernels.lists import ATTRIBUTES
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config
from recsys_spark.pipeline.training import TrainingInputs, fit_model, read_attributes
from recsys_spark.runtime.base import Runtime, Source
from recsys_spark.serving import explain, predict, recommend, similar
from recsys_spark.serving.audience import find_audiences
from recsys_spark.serving.compiled_rules import CompiledRules
from recsys_spark.serving.explain import Explanation
from recsys_spark.serving.reasons import build_reasons_table
from recsys_spark.serving.request import Request
from recsys_spark.serving.rule_checks import check_batch_rules, require_items_not_users
from recsys_spark.serving.rules import ListRules
from recsys_spark.settings import Settings, Side
from recsys_spark.storage import models
from recsys_spark.storage.output import open_output

if TYPE_CHECKING:
    import pandas as pd

Frame = TypeVar("Frame")
Method = TypeVar("Method", bound=Callable[..., Any])


def release_cache_after(method: Method) -> Method:
    """Wrap `method` to wait until its temporary blocks have been freed, and to translate memory errors."""

    @wraps(method)
    def wrapper(model: BatchModel[Any], *arguments: Any, **keywords: Any) -> Any:
        with translate_memory_errors():
            result = method(model, *arguments, **keywords)
        model.runtime.release_cache()
        return result

    return cast(Method, wrapper)


@dataclass(eq=False, repr=False)
class BatchModel(ABC, Generic[Frame]):
    """A trained model. A subclass chooses the type of the tables that it returns.

    Each input is a DataFrame, a path or `table:db.name`; a single-column input may be a list of ids.
    Other keywords override the serving settings, such as `seen` and `per_category`.
    A model from `run` or `nightly` applies that run's `candidates`, `exclude` and `boost`; an argument of the same name
    replaces the stored rule for one call. Every method raises `InputError` for an invalid input or setting.
    """

    runtime: Runtime
    bundle: ModelBundle
    run_record: run_log.RunRecord
    config: Config  # the settings that were passed to `load`

    @abstractmethod
    def _convert_table(self, table: ResultTable) -> Frame: ...

    @classmethod
    def train(
        cls,
        runtime: Runtime,
        name: str,
        config: Config,
        ratings: Source,
        items: Source | None = None,
        user_attributes: Source | None = None,
        *,
        exclude_users: Source | Rows | None = None,
        rules: Mapping[str, Source] | None = None,
    ) -> Self:
        """Train the model `name` without the users in `exclude_users`. It stores `rules`, which are checked first."""
        with run_log.record_run() as record, translate_memory_errors():
            inputs = TrainingInputs.read(
                runtime, config.get_shared_settings(), ratings, items, user_attributes, exclude_users
            )
            config = inputs.resolve_config(config, [name])
            settings = config.get_shared_settings()
            sources = {**(rules or {}), "exclude_users": inputs.excluded_users}
            rule_rows = runtime.read_inputs(sources, settings, inputs.interactions.input_format)
            rule_rows.pop("exclude_users", None)
            data = inputs.prepare_dataset([name], config)
            del inputs  # Frees the cached chunks before training.
            check_batch_rules(rule_rows, data, settings)
            if rules is not None:  # Lists follow, so an unknown column is reported before training.
                ListRules.create_for_items(data, settings, {}, CompiledRules(data.items))
            partitioning = runtime.choose_partitioning(settings, [], _measure_inputs(rule_rows, len(data.items)))
            stored_rules = build_stored_rules(rule_rows, partitioning)
            bundle = replace(fit_model(name, config, data), rules=stored_rules)
        del data, rule_rows, sources
        runtime.release_cache()
        return cls(runtime, bundle, record, Config.from_layers())

    @classmethod
    def open(cls, runtime: Runtime, path: str | os.PathLike[str], config: Config) -> Self:
        """Open the saved model at `path`. `config` overrides the serving settings."""
        with run_log.log_stage("Open model"):
            bundle = models.load_model(runtime.open_path(path), config, runtime.choose_partitioning)
        run_log.log.info("Engine: %s", bundle.data.engine.name)
        return cls(runtime, bundle, run_log.RunRecord(), config)

    @release_cache_after
    def recommend(
        self,
        n: int = 10,
        *,
        users: Source | None = None,
        history: Source | None = None,
        candidates: Source | None = None,
        exclude: Source | None = None,
        items: Source | None = None,
        recent: Source | None = None,
        boost: Source | None = None,
        user_attributes: Source | None = None,
        exclude_users: Source | None = None,
        **settings: Any,
    ) -> Frame:
        """Return each user's top `n` items, with the columns user, item, rank, score and source.

        Args:
            n: The length of each list.
            users: Serve only these users.
            history: Serve the users or baskets in these ratings, from these rows alone.
            candidates: Recommend only these items, or re-rank these pairs of user and item.
            exclude: Never recommend these items, or these pairs.
            items: A newer item table, whose new items can be recommended without retraining.
            recent: Rows that are added to the stored histories, new users and new items included.
            boost: Rows of item and boost, a factor on the item's score.
            user_attributes: A newer table of users, whose new users get lists too.
            exclude_users: These users get no list.
        """
        if settings.get("reasons"):
            raise SettingError(
                "`recommend` returns one table. For lists with their reasons, call `results`.", "reasons"
            )
        results = self.results(
            n,
            ["recommendations"],
            users=users,
            history=history,
            candidates=candidates,
            exclude=exclude,
            items=items,
            recent=recent,
            boost=boost,
            user_attributes=user_attributes,
            exclude_users=exclude_users,
            **settings,
        )
        return results["recommendations"]

    @release_cache_after
    def results(
        self, n: int = 10, tables: Collection[str] = ("recommendations", "popular", "reasons"), **arguments: Any
    ) -> dict[str, Frame]:
        """Return the `tables` that the command `recommend` writes, by name, from one scoring pass.

        `arguments` are the keywords of `recommend`. The table `reasons` requires the setting `reasons`.
        """
        sources = {name: value for name, value in arguments.items() if name in INPUT_SPECS}
        settings = {name: value for name, value in arguments.items() if name not in INPUT_SPECS}
        request = self._create_request(settings, sources)
        frames = {}
        if "recommendations" in tables:
            with run_log.log_stage("Recommend"):
                lists = recommend.recommend(request, n)
                frames["recommendations"] = self._to_frame(lists, "recommendations")
            if "reasons" in tables and request.settings.reasons:
                with run_log.log_stage("Find reasons"):
                    reasons = build_reasons_table(request, lists.blocks, request.settings.reasons)
                    frames["reasons"] = self._to_frame(reasons, "reasons")
        if "popular" in tables:
            rules = {purpose: rows for purpose, rows in request.inputs.items() if purpose in RULE_PURPOSES}
            popular = recommend.recommend_popular(replace(request, inputs=rules), n)
            frames["popular"] = self._to_frame(replace(popular, has_row_ids=False))
        return frames

    @release_cache_after
    def audience(
        self,
        items: Source,
        n: int = 100,
        *,
        users: Source | None = None,
        exclude: Source | None = None,
        recent: Source | None = None,
        exclude_users: Source | None = None,
        **settings: Any,
    ) -> Frame:
        """Return the top `n` users for each of `items`, with the columns item, user, rank, score and source.

        `exclude` holds items or user-item pairs, and `exclude_users` the users who must be in no audience.
        """
        sources = {"for": items, "users": users, "exclude": exclude, "recent": recent, "exclude_users": exclude_users}
        request = self._create_request(settings, sources)
        if (excluded := request.inputs.get("exclude")) and excluded.sides == ["item"]:
            is_table = is_frame(exclude) or isinstance(exclude, str | os.PathLike)
            if not is_table or excluded.columns["item"].lower() == "id":
                require_items_not_users(excluded, request.data, request.settings)
        item_indices = np.unique(request.items.find_indices(request.inputs["for"].ids["item"]))
        with run_log.log_stage("Find audiences"):
            return self._to_frame(find_audiences(request, item_indices, n), "audience")

    @release_cache_after
    def score(self, pairs: Source, **settings: Any) -> Frame:
        """Return user, item and ranking score for each distinct pair. The score is null where there is no evidence."""
        return self._to_frame(predict.score_pairs(self._create_request(settings, {"pairs": pairs})))

    @release_cache_after
    def popular(
        self,
        n: int = 10,
        *,
        candidates: Source | None = None,
        exclude: Source | None = None,
        items: Source | None = None,
        **settings: Any,
    ) -> Frame:
        """Return the non-personalized list for anonymous visitors, with the columns item, rank and score."""
        return self.results(n, ["popular"], items=items, candidates=candidates, exclude=exclude, **settings)["popular"]

    @release_cache_after
    def predict(self, pairs: Source, *, history: Source | None = None, **settings: Any) -> Frame:
        """Return a predicted rating for each distinct pair, with the columns user, item, prediction and source."""
        request = self._create_request(settings, {"pairs": pairs, "history": history})
        with run_log.log_stage("Predict"):
            return self._to_frame(predict.predict(request), "predictions")

    @release_cache_after
    def similar(
        self,
        of: Side,
        n: int = 10,
        *,
        candidates: Source | None = None,
        exclude: Source | None = None,
        items: Source | None = None,
        **settings: Any,
    ) -> Frame:
        """Return the `n` nearest neighbors `of` "users" or "items": user or item, neighbor, similarity and rank."""
        similar.check_side(of)
        resolved_settings = self._resolve_settings(settings)
        inputs = self._read_neighbor_rules(resolved_settings, of, {"candidates": candidates, "exclude": exclude})
        bundle = self.with_items(items, **settings)._drop_rules(inputs)._prepare_bundle(resolved_settings, inputs)
        with run_log.log_stage(f"Find similar {of}"):
            return self._to_frame(similar.find_similar(bundle, resolved_settings, inputs, of, n), "similar")

    @release_cache_after
    def explain(
        self, user: Any, item: Any | None = None, n: int = 10, *, history: Source | None = None, **settings: Any
    ) -> pd.DataFrame:
        """Return the explanation of `item`, or of the user's top `n`: item, score, source, kind, reason, share, via."""
        import pandas as pd

        request = self._create_request(settings, {"history": history}, Index(to_id_array([user])))
        with run_log.log_stage("Explain"):
            rows = explain.explain(request, item, n)
        return pd.DataFrame(rows, columns=Explanation._fields, dtype=object).astype({"score": float, "share": float})

    @release_cache_after
    def table(self, name: str) -> Frame:
        """Return the learned parameter table `name`, such as "stereotypes" or "user_profiles"."""
        tables = self.bundle.copy_without_cache().get_tables()
        if name not in tables:
            raise InputError(
                f"This model has no table '{name}'. {suggest_alternative(name, tables) if tables else 'It has none.'}"
            )
        return self._to_frame(tables[name])

    @release_cache_after
    def report(self, manifest: Mapping[str, Any] | None = None) -> str:
        """Return an HTML report. The `manifest` of a saved model adds the details of its training run."""
        return report.render_report(
            collect_report_data(self.bundle.copy_without_cache()), dict(manifest or self.run_record.facts), []
        )

    def with_items(self, items: Source | None, **settings: Any) -> Self:
        """Return this model with the new items, text and categories of the item table `items`."""
        if items is None:
            return self
        data = self.bundle.data
        resolved_settings = self._resolve_settings(settings)
        with run_log.log_stage("Read items"):
            table = self.runtime.open_table(items, INPUT_SPECS["items"], resolved_settings)
            planned = infer_plan(table, resolved_settings, data.input_format, data.input_format.catalog_column)
            item_table = read_items(planned, resolved_settings, (), data.item_features)
        return replace(self, bundle=self.bundle.with_data(add_item_table(data, item_table)))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model atomically to the directory `path`. Replacing a saved model requires `overwrite`."""
        with open_output(self.runtime.open_path(path), overwrite) as (output, record):
            record.merge_from(self.run_record)
            output.facts = self.describe()
            self.save_into(output.directory)

    @release_cache_after
    def save_into(self, directory: Path) -> None:
        """Write the model's files into `directory`, a part of an open output."""
        bundle = self.bundle.copy_without_cache()
        with run_log.log_stage("Save model"):
            table_writers = [partial(table.write, directory / name) for name, table in bundle.get_tables().items()]
            bundle.data.engine.run_in_parallel(lambda: models.save_model(directory, bundle), *table_writers)

    def describe(self) -> dict[str, Any]:
        """Return the model's name and all its settings, defaults included."""
        return models.describe_model(self.bundle)

    def _resolve_settings(self, overrides: Mapping[str, Any]) -> Settings:
        return self.config.with_overrides(overrides).get_bundle_settings(self.bundle)

    def _create_request(
        self, overrides: Mapping[str, Any], sources: Mapping[str, Source | None], user: Index | None = None
    ) -> Request:
        """Read `sources`, by purpose, into a request for `user` or, by default, for all users."""
        settings = self._resolve_settings(overrides)
        sources = {purpose: source for purpose, source in sources.items() if source is not None}
        model = self.with_items(sources.pop("items", None), **overrides)
        data = self.bundle.data
        attribute_source = sources.pop("user_attributes", None)
        inputs = self.runtime.read_inputs(sources, settings, data.input_format)
        attributes = None
        if attribute_source is not None:
            stored = require_user_attributes(data.user_attributes)
            attributes = read_attributes(
                self.runtime, attribute_source, settings, data.input_format, inputs.get("exclude_users"), stored
            )
        bundle = model._drop_rules(sources)._prepare_bundle(settings, inputs)
        if "recent" in inputs:
            bundle = bundle.with_recent(inputs["recent"])
        return Request.create(bundle, settings, inputs, user, attributes)

    def _read_neighbor_rules(
        self, settings: Settings, side: Side, sources: Mapping[str, Source | None]
    ) -> dict[str, Rows]:
        """Read the candidates and exclusions of `similar`: ids of one `side`, each perhaps with a `neighbor`."""
        role, other_role = PAIR if side == "users" else PAIR[::-1]
        inputs = {}
        for purpose, source in sources.items():
            if source is None:
                continue
            spec = replace(INPUT_SPECS[purpose], required_roles=(role,), optional_roles=("neighbor", other_role))
            rows = self.runtime.read_rows(source, spec, settings, self.bundle.data.input_format)
            if other_role in rows.sides:
                run_log.log.warning("%s holds pairs of user and item, which say nothing of similar %s", rows.name, side)
            else:
                inputs[purpose] = rows
        return inputs

    def _drop_rules(self, purposes: Collection[str]) -> Self:
        """Return this model without the stored rules of `purposes`, which the inputs of a call replace."""
        for purpose in self.bundle.rules.keys() & purposes:
            run_log.log.info("%s replaces the rule of that name that the model stores", format_flag(purpose))
        return replace(self, bundle=self.bundle.drop_rules(purposes))

    def _prepare_bundle(self, settings: Settings, inputs: Mapping[str, Rows]) -> ModelBundle:
        """Return a copy of the bundle for one call, on the Spark engine if `inputs` exceed the memory budget."""
        data = self.bundle.data
        size = _measure_inputs(inputs, len(data.items))
        for rule in self.bundle.rules.values():
            if rule.pair_counts is not None:
                size = size._replace(entry_count=max(size.entry_count, int(rule.pair_counts.sum())))
        model_settings = [model.settings for model in self.bundle.models.values()]
        engine = self.runtime.choose_partitioning(settings, model_settings, size).engine
        keeps_engine = engine.name == data.engine.name or (settings.engine == "auto" and engine.name == "memory")
        return self.bundle.copy_without_cache() if keeps_engine else self.bundle.move_to_engine(engine)

    def _to_frame(self, table: ResultTable, name: str | None = None) -> Frame:
        """Compute `table`. With a `name`, record its row count and the count of each source in the manifest."""
        blocks = table.blocks.detach_from_cache()
        source_counts = blocks.reduce(
            lambda block: np.bincount(block.entry_values.get("source", block.cols * 0), minlength=ATTRIBUTES + 1)
        )
        facts: dict[str, Any] = {"rows": int(source_counts.sum())}
        if table.sources:
            reported_sources = table.sources[: ATTRIBUTES + bool(source_counts[ATTRIBUTES])]
            facts["sources"] = {
                source: int(source_counts[np.array(table.sources) == source].sum()) for source in reported_sources
            }
            facts["fallback_share"] = facts["sources"].get("fallback", 0) / max(facts["rows"], 1)
        if name:
            run_log.record_fact("tables", name, facts)
        return self._convert_table(replace(table, blocks=blocks))


class TableModel(BatchModel[ResultTable]):
    """Returns blocks, which the commands write without converting them."""

    def _convert_table(self, table: ResultTable) -> ResultTable:
        return table


class PandasModel(BatchModel["pd.DataFrame"]):
    """Returns pandas DataFrames."""

    def _convert_table(self, table: ResultTable) -> pd.DataFrame:
        return table.to_arrow().to_pandas()


def _measure_inputs(inputs: Mapping[str, Rows], item_count: int) -> DatasetSize:
    """Return the largest row count and user count among `inputs`."""
    row_count = max((rows.stats.row_count for rows in inputs.values()), default=0)
    user_count = max((len(rows.ids.get("user", ())) for rows in inputs.values()), default=0)
    return DatasetSize(row_count, user_count, item_count)
