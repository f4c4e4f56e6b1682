"""Keeping the served model and its rules up to date with their files."""

import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from functools import partial
from typing import NamedTuple, get_args

from recsys_spark import run_log
from recsys_spark.api.online import OnlineModel
from recsys_spark.dataset.id_matching import require_any_match
from recsys_spark.dataset.ids import format_ids
from recsys_spark.dataset.rows import Rows
from recsys_spark.files import Path
from recsys_spark.models.config import Config
from recsys_spark.remote_files import open_arrow_path
from recsys_spark.results import NIGHTLY_RUN
from recsys_spark.server.rule_files import RuleFile
from recsys_spark.server.schemas import Health
from recsys_spark.server.shared_model import SharedModelStore
from recsys_spark.settings import Relation
from recsys_spark.storage import manifest, models

POLL_SECONDS = 2.0


class ModelVersion(NamedTuple):
    directory: str
    created: str | None
    file_sizes: list[tuple[str, int]]  # They change when a partial copy completes.

    @classmethod
    def read(cls, path: Path) -> "ModelVersion":
        """Return the version of the model, or of the published nightly run, at `path`."""
        directory = models.resolve_published_model(path)
        return cls(str(directory), (manifest.read_manifest(directory) or {}).get("created"), list(directory.walk()))


class ModelReloader:
    """Holds the model at `path` with the rules at `rule_paths`, and reloads each when its files change.

    Args:
        path: The directory of a model, or of nightly runs.
        config: The serving settings.
        rule_paths: The rule arguments of `open_model`, by name.
        store: Shares the model's arrays with other processes.
    """

    def __init__(
        self,
        path: str,
        config: Config,
        rule_paths: Mapping[str, str] | None = None,
        store: SharedModelStore | None = None,
    ) -> None:
        self._path = open_arrow_path(path)
        self._config = config
        self._store = store
        self._lock = threading.Lock()  # for each change of `_model`
        self._is_behind = False
        self._served_version = self._attempted_version = ModelVersion.read(self._path)
        model = self._load_model(self._served_version)
        self._rule_files = {
            purpose: RuleFile.from_path(purpose, open_arrow_path(rule_path), model)
            for purpose, rule_path in (rule_paths or {}).items()
        }
        self._model = _apply_rules(model, self._get_rules())

    def get_model(self) -> OnlineModel:
        """Return the model for one request. A change to a local list of excluded users is applied first."""
        excluded_users = self._rule_files.get("exclude_users")
        if excluded_users and excluded_users.path.local_path:
            self._reload_rule(excluded_users)
        return self._model

    def get_health(self) -> Health:
        bundle = self._model.bundle
        version = self._served_version
        end_time = bundle.data.feedback.reference_time
        has_dates = end_time is not None and bundle.data.input_format.time_format.has_dates
        return Health(
            model=bundle.primary_model.name,
            created=version.created,
            run=next(filter(NIGHTLY_RUN.fullmatch, reversed(version.directory.split("/"))), None),
            data_date=datetime.fromtimestamp(end_time or 0, timezone.utc).isoformat() if has_dates else None,
            behind=self._is_behind,
            stale_rules={purpose: file.problem for purpose, file in self._rule_files.items() if file.problem},
        )

    def reload_if_changed(self) -> None:
        """Load the changed rules, and a changed model. What fails to load keeps its previous state."""
        self._reload_rules()
        self._reload_model()

    def start_polling(self) -> None:
        """Look for changes every `POLL_SECONDS`, in separate threads, so that loading a model delays no rule."""

        def poll_for_changes(reload: Callable[[], None]) -> None:
            while True:
                time.sleep(POLL_SECONDS)
                reload()

        for reload in (self._reload_rules, self._reload_model):
            threading.Thread(target=poll_for_changes, args=[reload], daemon=True).start()

    def _reload_model(self) -> None:
        try:
            if (version := ModelVersion.read(self._path)) != self._attempted_version:
                self._attempted_version = version
                model = self._load_model(version)
                with self._lock:
                    self._model = _apply_rules(model, self._get_rules())
                    self._served_version = version
                run_log.log.info("Now serving %s", version.directory)
            self._is_behind = version != self._served_version
        except Exception as error:
            if not self._is_behind:
                run_log.log.warning("The new model failed to load, so the previous one is still served: %s", error)
            self._is_behind = True

    def _reload_rules(self) -> None:
        for file in self._rule_files.values():
            self._reload_rule(file)

    def _reload_rule(self, file: RuleFile) -> None:
        if not file.is_modified():
            return
        with self._lock:
            if not file.is_modified() or (version := file.wait_for_stable_version()) is None:
                return
            try:
                rows = self._model.read_rule(file.purpose, file.path.text)
                if not file.has_version(version):
                    return
                if file.rows.stats.row_count and not rows.stats.row_count:
                    file.problem = cause = "The file is empty."
                else:
                    self._model = self._replace_rule(file.purpose, rows)
                    file.rows = rows
                    file.problem = None
            except Exception as error:
                file.problem = "The file is missing, empty or invalid. The server's log has the cause."
                cause = str(error)
            file.version = version
            if file.problem:
                run_log.log.warning("%s was not reloaded, so its previous rule still applies: %s", file.path, cause)

    def _replace_rule(self, purpose: str, rows: Rows) -> OnlineModel:
        if purpose == "exclude_users":
            return self._model.with_rules({purpose: rows})
        if rows.stats.row_count:  # A few lines of a damaged file would otherwise pass as new items.
            bundle = self._model.bundle
            require_any_match(rows.name, "item", rows.ids["item"], bundle.data.items, bundle.settings)
        return _apply_rules(self._model, self._get_rules() | {purpose: rows})

    def _get_rules(self) -> dict[str, Rows]:
        return {purpose: file.rows for purpose, file in self._rule_files.items()}

    def _load_model(self, version: ModelVersion) -> OnlineModel:
        open_model = partial(_open_and_warm_up, version.directory, self._config)
        return self._store.get_or_load(version, open_model) if self._store else open_model()


def _open_and_warm_up(directory: str, config: Config) -> OnlineModel:
    """Open the model, and send it one request of each kind to build its indexes."""
    model = OnlineModel.open(directory, config)
    user, item = _get_first_ids(model)
    model.recommend(user)
    model.recommend(history=[item])
    model.recommend(user, recent=[item, "\0new item"])
    model.similar(item)
    if model.bundle.primary_model.default_relation:
        for relation in get_args(Relation):
            model.similar(item, relation=relation)
    return model


def _apply_rules(model: OnlineModel, rules: Mapping[str, Rows]) -> OnlineModel:
    """Return `model` with `rules`, which are compiled before the first request."""
    model = model.with_rules(rules)
    item = _get_first_ids(model)[1]
    model.recommend(history=[item], candidates=[item, "\0new item"])
    model.similar(item)
    return model


def _get_first_ids(model: OnlineModel) -> list[str]:
    return [format_ids(index.ids[:1])[0].as_py() for index in (model.bundle.data.users, model.bundle.data.items)]
