"""Resolution of the user's configuration keys into the settings of each model and objective.

A key is a setting name, optionally prefixed by a model, an objective or both: `neighbors`, `ranking.neighbors`,
`user-knn.ranking.neighbors`. Within a layer (the file or the flags), the more specific key takes precedence. A later
layer overrides all earlier ones.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError

from recsys_spark.errors import SettingError, suggest_alternative
from recsys_spark.models.base import FittedModel
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.models.registry import MODELS
from recsys_spark.settings import FILE_SETTINGS, OBJECTIVES, ModelSettings, Objective, RunSettings, Section, Settings

S = TypeVar("S", bound=Section)

SINGLE_RUN_SETTINGS = {"since", "until", "offset", "relation", *FILE_SETTINGS}  # not inherited by a saved model


@dataclass(frozen=True)
class Entry:
    """One configured value. `scopes` holds the model and objective prefixes of its key."""

    layer: int
    scopes: frozenset[str]
    name: str
    value: Any

    @property
    def key(self) -> str:
        return ".".join([*sorted(self.scopes, key=lambda scope: scope in OBJECTIVES), self.name])


@dataclass(frozen=True)
class Config:
    """The configured entries, in ascending order of precedence."""

    entries: tuple[Entry, ...]

    @classmethod
    def from_layers(cls, *layers: Mapping[str, Any]) -> Config:
        """Parse `layers`, of which later ones take precedence. Raise SettingError for an invalid key or value."""
        entries = [entry for layer, values in enumerate(layers) for entry in _parse_entries(layer, frozenset(), values)]
        config = cls(
            tuple(
                sorted(entries, key=lambda entry: (entry.layer, len(entry.scopes), not entry.scopes.isdisjoint(MODELS)))
            )
        )
        for entry in config.entries:
            _validate_entry(entry)
        config.get_shared_settings()
        return config

    def with_defaults(self, defaults: Mapping[str, Any]) -> Config:
        """Return a copy with `defaults` as the layer of lowest precedence."""
        return Config((*_parse_entries(-1, frozenset(), defaults), *self.entries))

    def with_overrides(self, values: Mapping[str, Any]) -> Config:
        """Return a copy with `values` as the top layer. Raise SettingError if one is invalid."""
        for entry in _parse_entries(0, frozenset(), values):
            _validate_entry(entry)
        return Config((*self.entries, *_parse_entries(len(self.entries) + 2, frozenset(), values)))

    def as_table(self) -> dict[str, Any]:
        """Return the entries nested as in a config file, without those that a later layer overrides."""
        table: dict[str, Any] = {}
        for entry in self.entries:
            later_entries = (other for other in self.entries if other.name == entry.name and other.layer > entry.layer)
            if not any(other.scopes < entry.scopes for other in later_entries):
                section = table
                for scope in entry.key.split(".")[:-1]:
                    section = section.setdefault(scope, {})
                _assign_entry(section, entry)
        return table

    def get_shared_settings(self, base: Mapping[str, Any] | None = None) -> Settings:
        """Return the shared settings, with this config applied on top of `base`."""
        return self._build_section(Settings, frozenset(), base or {})

    def get_model_settings(self, model: type[FittedModel[Any]], objective: Objective) -> ModelSettings:
        """Return the hyperparameters of `model` for `objective`."""
        return self._resolve_model_settings(model, objective, model.Settings.by_objective.get(objective, {}))

    def validate_for_models(self, names: Iterable[str]) -> None:
        """Raise SettingError for a setting that none of the models `names` has, unless scoped to a model."""
        models = [MODELS[name] for name in names]
        configured_models = [*models, *(member for model in models for member in model.member_classes.values())]
        known_names = {name for model in configured_models for name in model.Settings.model_fields} | set(
            Settings.model_fields
        )
        for entry in self.entries:
            if entry.name not in known_names and entry.scopes.isdisjoint(MODELS):
                raise SettingError(
                    f"'{entry.name}' is not a setting of {' or '.join(model.name for model in models)}, "
                    f"only of {', '.join(model.name for model in _find_declaring_models(entry))}. Remove it, or choose "
                    "such a model.",
                    entry.name,
                )
        for model in models:
            for objective in OBJECTIVES:
                self.get_model_settings(model, objective)

    def get_serving_settings(
        self,
        saved: Mapping[str, Any],
        model: type[FittedModel[Any]],
        settings_by_objective: Mapping[Objective, Section],
    ) -> Settings:
        """Return the `saved` shared settings of `model` with this config applied.

        Raise SettingError if the config changes a setting that was fixed at training time.
        """
        settings = self.get_shared_settings({name: saved[name] for name in saved.keys() - SINGLE_RUN_SETTINGS})
        if settings.seen == "auto":  # Training has decided.
            settings = settings.model_copy(update={"seen": saved["seen"]})
        sections: list[tuple[Section, Section]] = [(validate_settings(Settings, saved), settings)]
        for objective, model_settings in settings_by_objective.items():
            sections.append(
                (model_settings, self._resolve_model_settings(model, objective, model_settings.model_dump()))
            )
        for saved_section, current_section in sections:
            for name, value in saved_section:
                if name not in RunSettings.model_fields and getattr(current_section, name) not in (value, "auto"):
                    raise SettingError(
                        f"{name}={value!r} was fixed when this model was trained. Train again to change it.", name
                    )
        self.validate_for_models([model.name])
        return settings

    def get_bundle_settings(self, bundle: ModelBundle) -> Settings:
        """Return `get_serving_settings` for the models of `bundle`."""
        settings_by_objective = {objective: model.settings for objective, model in bundle.models.items()}
        return self.get_serving_settings(
            bundle.settings.model_dump(), type(bundle.primary_model), settings_by_objective
        )

    @classmethod
    def override_bundle_settings(cls, bundle: ModelBundle, overrides: Mapping[str, Any]) -> Settings:
        """Return the settings of `bundle` with `overrides`. For those that any run may change, it is fast."""
        if not overrides.keys() <= RunSettings.model_fields.keys() or overrides.get("seen") == "auto":
            return cls.from_layers(overrides).get_bundle_settings(bundle)
        values = {name: getattr(bundle.settings, name) for name in overrides}
        for name, value in overrides.items():
            _assign_entry(values, Entry(0, frozenset(), name, value))
        parsed = validate_settings(RunSettings, values)
        return bundle.settings.model_copy(update={name: getattr(parsed, name) for name in overrides})

    def _resolve_model_settings(
        self, model: type[FittedModel[Any]], objective: Objective, base: Mapping[str, Any]
    ) -> ModelSettings:
        if model.member_classes:
            members = dict(base.get("member_settings", {}))
            for name, member in model.member_classes.items():
                if member_values := self._resolve_values(
                    member.Settings, frozenset({name, objective}), members.get(name, {})
                ):
                    members[name] = member_values
            base = {**base, "member_settings": members}
        return self._build_section(model.Settings, frozenset({model.name, objective}), base)

    def _build_section(self, section: type[S], scopes: frozenset[str], base: Mapping[str, Any]) -> S:
        return validate_settings(section, self._resolve_values(section, scopes, base))

    def _resolve_values(
        self, section: type[Section], scopes: frozenset[str], base: Mapping[str, Any]
    ) -> dict[str, Any]:
        values = dict(base)
        for entry in self.entries:
            if entry.scopes <= scopes and entry.name in section.model_fields:
                _assign_entry(values, entry)
        return values


def validate_settings(section: type[S], values: Mapping[str, Any]) -> S:
    """Return `values` parsed as `section`. Raise SettingError for the first invalid value."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = first_error["msg"].removeprefix("Value error, ")
        if not first_error["loc"]:
            raise SettingError(reason) from None
        name = str(first_error["loc"][0])
        literals = list(dict.fromkeys(iter_literal_values(section.model_fields[name].annotation)))
        if first_error["type"] == "literal_error":
            hint = suggest_alternative(values[name], literals)
        else:
            hint = reason if reason.endswith("?") else f"{reason}."
            if literals:
                hint += f" It can also be {' or '.join(literals)}."
        raise SettingError(f"{name}={values[name]!r:.200} is not allowed. {hint}", name) from None


def _parse_entries(layer: int, scopes: frozenset[str], values: Mapping[str, Any]) -> Iterator[Entry]:
    for key, value in values.items():
        prefix, _, suffix = key.partition(".")
        nested_value = {suffix: value} if suffix else value
        if (prefix in MODELS or prefix in OBJECTIVES) and isinstance(nested_value, Mapping):
            yield from _parse_entries(layer, scopes | {prefix}, nested_value)
        else:
            yield Entry(layer, scopes, prefix, nested_value)


def _assign_entry(values: dict[str, Any], entry: Entry) -> None:
    """Store `entry` in `values`. A table, such as `events`, is merged into an earlier one."""
    are_both_tables = isinstance(entry.value, dict) and isinstance(values.get(entry.name), dict)
    is_merged = are_both_tables and entry.name != "per_category"  # which names one column
    values[entry.name] = values[entry.name] | entry.value if is_merged else entry.value


def _find_declaring_models(entry: Entry) -> list[type[FittedModel[Any]]]:
    models = [MODELS[scope] for scope in entry.scopes if scope in MODELS] or MODELS.values()
    return [model for model in models if entry.name in model.Settings.model_fields]


def _validate_entry(entry: Entry) -> None:
    if entry.name in Settings.model_fields:
        if entry.scopes:
            raise SettingError(
                f"'{entry.key}': {entry.name} applies to the whole run. Write it without a prefix.", entry.name
            )
        return
    declaring_models = _find_declaring_models(entry)
    if not declaring_models:
        models = [MODELS[scope] for scope in entry.scopes if scope in MODELS] or MODELS.values()
        names = {name for model in models for name in model.Settings.model_fields} | set(Settings.model_fields)
        scopes = {*MODELS, *OBJECTIVES} if isinstance(entry.value, Mapping) else set()
        raise SettingError(
            f"There is no setting '{entry.key}'. {suggest_alternative(entry.name, names | scopes)}", entry.name
        )
    errors = []
    for model in declaring_models:
        try:
            validate_settings(model.Settings, {entry.name: entry.value})
        except SettingError as error:
            errors.append(error)
    if len(errors) == len(declaring_models):
        raise errors[0]


def iter_literal_values(annotation: Any) -> Iterator[str]:
    """Yield the string literals that an `annotation` such as `int | Literal["all"]` allows."""
    for argument in get_args(annotation):
        if get_origin(argument) is not dict:
            yield from [argument] if isinstance(argument, str) else iter_literal_values(argument)
