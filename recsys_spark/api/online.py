"""A saved model in this process's memory, for online inference without Spark or Java."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from recsys_spark import run_log
from recsys_spark.api.batch import PandasModel
from recsys_spark.api.online_inputs import (
    History,
    parse_attributes,
    parse_boost,
    parse_events,
    parse_items,
    parse_request_rules,
    repeat_user,
)
from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.ids import HashedIndex, Index
from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.stored_rules import RULE_PURPOSES, StoredRule, build_stored_rules
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.errors import SettingError
from recsys_spark.ingest.readers.frames import is_frame
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.config import Config
from recsys_spark.remote_files import open_arrow_path
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.serving import explain, predict, recommend, similar
from recsys_spark.serving.audience import find_audiences
from recsys_spark.serving.explain import Explanation
from recsys_spark.serving.request import Request
from recsys_spark.serving.rule_checks import check_batch_rules
from recsys_spark.settings import Settings
from recsys_spark.storage import models

if TYPE_CHECKING:
    import pandas as pd

# One block for each matrix, and no threads, which single requests would only wait for.
SINGLE_BLOCK_PARTITIONING = Partitioning.from_settings(MemoryEngine(), 2**62, [])


class Recommendation(NamedTuple):
    item: Any
    score: float
    source: str  # the model's name, `fallback` or `exploration`


class Prediction(NamedTuple):
    item: Any
    prediction: float
    source: str


class AudienceEntry(NamedTuple):
    user: Any
    score: float
    source: str


class Neighbor(NamedTuple):
    item: Any
    similarity: float


def open_model(
    path: str | os.PathLike[str],
    *,
    candidates: Any = None,
    exclude: Any = None,
    boost: Any = None,
    exclude_users: Any = None,
    **settings: Any,
) -> OnlineModel:
    """Read a saved model, or the published model of a nightly directory, from the local file system.

    Each rule is a local CSV or Parquet path, a DataFrame or a list of ids, and applies to all requests.

    Args:
        path: The directory of the model.
        candidates: Replaces the model's stored candidates.
        exclude: Replaces its stored exclusions.
        boost: Replaces its stored boosts. It may also map item ids to factors.
        exclude_users: These users get the non-personalized list, and are in no audience.
        **settings: Serving settings, such as `seen`.

    Returns:
        The model, fully loaded into memory.

    Raises:
        InputError: `path` holds no complete model, or a rule or setting is invalid.
    """
    rules = {"candidates": candidates, "exclude": exclude, "boost": boost, "exclude_users": exclude_users}
    model = OnlineModel.open(os.fspath(path), Config.from_layers(settings))
    return model.with_rules(
        {name: model.read_rule(name, source) for name, source in rules.items() if source is not None}
    )


class OnlineModel(Cacheable):
    """A thread-safe model that returns the same lists as batch inference, one request at a time.

    Other keywords of its methods override the serving settings, such as `filters`, `offset` and `seen`.
    The model's stored rules apply to every request, and a request's own rules narrow them. A DataFrame or Series may
    replace any list of ids, history or boost. Every method raises `InputError` for an invalid argument.
    """

    def __init__(
        self, bundle: ModelBundle, excluded_users: Rows | None = None, run_record: run_log.RunRecord | None = None
    ) -> None:
        self.bundle = bundle
        self._run_record = run_record or run_log.RunRecord()
        self._excluded_users = excluded_users
        self._excluded_index = HashedIndex(excluded_users.ids["user"]) if excluded_users else None

    @classmethod
    def open(cls, path: str, config: Config) -> OnlineModel:
        """Open the model at `path`, with the serving settings in `config`."""
        directory = models.resolve_published_model(open_arrow_path(path))
        return cls(_hash_indexes(models.load_model(directory, config, lambda *_: SINGLE_BLOCK_PARTITIONING)))

    def read_rule(self, purpose: str, source: Any) -> Rows:
        """Read a rule for `with_rules` from a path, a DataFrame, a list of ids or a mapping of boosts."""
        if purpose == "boost" and not (is_frame(source) or isinstance(source, str | os.PathLike)):
            return parse_boost(source)
        settings = self.bundle.settings.model_copy(update={"engine": "memory"})
        return LocalRuntime().read_rows(source, INPUT_SPECS[purpose], settings, self.bundle.data.input_format)

    def with_rules(self, rules: Mapping[str, Rows]) -> OnlineModel:
        """Return a model that shares this one's arrays, and in which `rules` replace those of the same purpose."""
        inputs = {purpose: rows for purpose, rows in rules.items() if rows.stats.row_count}
        check_batch_rules(inputs, self.bundle.data, self.bundle.settings)
        added_rules = _hash_rules(build_stored_rules(inputs, SINGLE_BLOCK_PARTITIONING))
        bundle = self.bundle
        if rules.keys() & RULE_PURPOSES:  # Otherwise the compiled rules stay valid.
            bundle = replace(bundle, rules={**bundle.drop_rules(rules).rules, **added_rules})
        excluded_users = inputs.get("exclude_users") if "exclude_users" in rules else self._excluded_users
        return OnlineModel(bundle, excluded_users, self._run_record)

    @classmethod
    def from_batch_model(cls, model: PandasModel) -> OnlineModel:
        return cls(_hash_indexes(model.bundle.repartition(SINGLE_BLOCK_PARTITIONING)), run_record=model.run_record)

    @property
    @cached
    def batch(self) -> PandasModel:
        """This model with the batch methods of `Model`, which use all cores and return pandas DataFrames."""
        runtime = LocalRuntime()
        data = self.bundle.data
        settings = data.settings.model_copy(update={"engine": "memory"})
        model_settings = [model.settings for model in self.bundle.models.values()]
        partitioning = Partitioning.from_settings(runtime.memory_engine, settings.memory_budget, model_settings)
        data = replace(data, settings=settings, users=Index(data.users.ids), items=Index(data.items.ids))
        bundle = self.bundle.with_data(data).repartition(partitioning)
        return PandasModel(runtime, bundle, self._run_record, Config.from_layers())

    def recommend_all(self, n: int = 10, **arguments: Any) -> pd.DataFrame:
        """Return every user's top `n` items, with the columns user, item, rank, score and source.

        `arguments` are the keywords of `Model.recommend`, such as `users`, `exclude` and settings.
        """
        if self._excluded_users and arguments.get("exclude_users") is not None:
            raise SettingError(
                "exclude_users was given to `open_model` already. List all users there.", "exclude_users"
            )
        return self.batch.recommend(
            n, **arguments | ({"exclude_users": self._excluded_users} if self._excluded_users else {})
        )

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model atomically to the directory `path`. Replacing a saved model requires `overwrite`."""
        self.batch.save(path, overwrite)

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        history: History | None = None,
        recent: History | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        boost: Mapping[Any, float] | None = None,
        attributes: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> list[Recommendation]:
        """Return the top `n` items in rank order, or the popular items if there is no stored user or history.

        Args:
            user: The id of a stored user.
            n: The length of the list.
            history: Item ids, oldest first, or dictionaries with `item` and any of `rating`, `event` and `timestamp`.
                It replaces the user's stored history.
            recent: Interactions in the same format, which are added to the stored history.
            candidates: Recommend only these items.
            exclude: Never recommend these items.
            boost: A factor on the score, by item id.
            attributes: User attributes, such as `{"age": 31}`, which override the stored ones.
        """
        resolved_settings = self._resolve_settings(settings)
        inputs = parse_request_rules(
            user, self.bundle.data, resolved_settings, candidates=candidates, exclude=exclude, boost=boost
        )
        if self._is_excluded(user):
            user = history = recent = attributes = None
        if recent is not None:
            events = parse_events("recent", user, recent, self.bundle.data, resolved_settings)
            if events.stats.row_count:
                inputs["recent"] = events
        request = self._create_request(user, history, resolved_settings, inputs, attributes)
        return [Recommendation(*row) for row in _to_tuples(recommend.recommend(request, n), request.data.items)]

    def similar(
        self,
        item: Any,
        n: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        **settings: Any,
    ) -> list[Neighbor]:
        """Return the `n` nearest neighbors of `item`, best first. The setting `relation` chooses their kind."""
        resolved_settings = self._resolve_settings(settings)
        inputs = parse_request_rules(None, self.bundle.data, resolved_settings, candidates=candidates, exclude=exclude)
        neighbors = similar.find_similar(
            self.bundle, resolved_settings, inputs, "items", n, explain.find_item(self.bundle.data, item)
        )
        return [Neighbor(*row) for row in _to_tuples(neighbors, self.bundle.data.items)]

    def predict(
        self, user: Any, items: Iterable[Any], *, history: History | None = None, **settings: Any
    ) -> list[Prediction]:
        """Return the predicted rating of each item by `user`, in the order of `items`."""
        resolved_settings = self._resolve_settings(settings)
        item_ids = parse_items("items", items, user, self.bundle.data, resolved_settings)
        if self._is_excluded(user):
            user = history = None
        if not len(item_ids):
            return []
        pairs = Rows.from_columns("items", {"user": repeat_user(user, len(item_ids)), "item": item_ids})
        table = predict.predict(self._create_request(user, history, resolved_settings, {"pairs": pairs}))
        rows = _to_tuples(table, self.bundle.data.items)
        row_indices = table.blocks.collect().cols.searchsorted(table.cols.find_indices(item_ids))
        return [Prediction(*rows[index]) for index in row_indices]

    def explain(
        self,
        user: Any = None,
        item: Any = None,
        n: int = 10,
        *,
        history: History | None = None,
        attributes: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> list[Explanation]:
        """Return the explanation of `item`, or of the user's top `n`. It can name other users and history items."""
        if self._is_excluded(user):
            user = history = attributes = None
        return explain.explain(
            self._create_request(user, history, self._resolve_settings(settings), {}, attributes), item, n
        )

    def audience(self, item: Any, n: int = 100, **settings: Any) -> list[AudienceEntry]:
        """Return the top `n` users for `item`, in descending order of score."""
        inputs = {"exclude_users": self._excluded_users} if self._excluded_users else {}
        request = Request.create(self.bundle, self._resolve_settings(settings), inputs)
        audience = find_audiences(request, explain.find_item(self.bundle.data, item), n)
        return [AudienceEntry(*row) for row in _to_tuples(audience, self.bundle.data.users)]

    def _is_excluded(self, user: Any) -> bool:
        if self._excluded_index is None:
            return False
        return bool(self._excluded_index.find_indices(repeat_user(user, 1))[0] >= 0)

    def _resolve_settings(self, overrides: Mapping[str, Any]) -> Settings:
        return Config.override_bundle_settings(self.bundle, overrides) if overrides else self.bundle.settings

    def _create_request(
        self,
        user: Any,
        history: History | None,
        settings: Settings,
        inputs: dict[str, Rows],
        attributes: Mapping[str, Any] | None = None,
    ) -> Request:
        data = self.bundle.data
        if history is not None:
            inputs["history"] = parse_events("history", user, history, data, settings)
        attribute_table = parse_attributes(user, attributes, data.user_attributes) if attributes else None
        return Request.create(self.bundle, settings, inputs, Index(repeat_user(user, 1)), attribute_table)


def _hash_indexes(bundle: ModelBundle) -> ModelBundle:
    data = replace(bundle.data, users=HashedIndex(bundle.data.users.ids), items=HashedIndex(bundle.data.items.ids))
    return replace(bundle, rules=_hash_rules(bundle.rules)).with_data(data)


def _hash_rules(rules: Mapping[str, StoredRule]) -> dict[str, StoredRule]:
    return {
        purpose: replace(rule, items=HashedIndex(rule.items.ids), users=rule.users and HashedIndex(rule.users.ids))
        for purpose, rule in rules.items()
    }


def _to_tuples(table: ResultTable, known_ids: Index) -> list[tuple[Any, ...]]:
    """Return the id, the value and, if `table` has sources, the source of each entry.

    The `known_ids` keep their type, even if the ids that a request adds have another.
    """
    block = table.blocks.collect()
    known_count = len(known_ids)
    ids = [(known_ids if col < known_count else table.cols).ids[col].as_py() for col in block.cols.tolist()]
    columns = [ids, block.entry_values["value"].tolist()]
    if table.sources:
        columns.append([table.sources[source] for source in block.entry_values["source"].tolist()])
    return list(zip(*columns, strict=True))
