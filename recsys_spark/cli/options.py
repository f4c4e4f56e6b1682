"""A command's flags, merged with its config file and `--set`. Flags take precedence over `--set`, then the file."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from recsys_spark.errors import SettingError
from recsys_spark.models.config import Config
from recsys_spark.settings import Purpose

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The flags that take the path of an input table. --lists takes NAME=PATH instead.
INPUT_FLAGS = tuple(purpose for purpose in get_args(Purpose) if purpose != "lists")
STRING_FLAGS = ("model", "out", "out_table", "split", "cut", *INPUT_FLAGS)
# The flags that a config file can also set, with their types. A command ignores those that it does not accept.
FLAG_TYPES: dict[str, type] = {"n": int, "folds": int, "overwrite": bool} | dict.fromkeys(STRING_FLAGS, str)


@dataclass(frozen=True)
class Options:
    """The parsed invocation of a command.

    Attributes:
        flags: The value of each flag and argument that the command accepts; None if it was omitted.
        config: The settings from the config file and `--set`.
        unused_flags: The flags in the config file or `--set` that the command does not accept.
    """

    flags: dict[str, Any]
    config: Config
    unused_flags: frozenset[str] = frozenset()

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Options:
        """Merge a command's `arguments`, which are None where omitted, with its config file and `--set` assignments.

        Raises:
            SettingError: If the config file cannot be read, an assignment is malformed, or a flag has the wrong type.
        """
        file_layer = _read_config_file(arguments["config"]) if arguments["config"] else {}
        assignment_layer = dict(map(_parse_assignment, arguments["settings"] or []))
        layers = [file_layer, assignment_layer]
        flags = {name.removesuffix("_"): None if value in ([], ()) else value for name, value in arguments.items()}
        unused_flags = frozenset(name for layer in layers for name in layer if name in FLAG_TYPES and name not in flags)
        for layer in reversed(layers):
            for name in FLAG_TYPES.keys() & layer.keys():
                value = layer.pop(name)
                expected_type = FLAG_TYPES[name]
                if not isinstance(value, expected_type):
                    raise SettingError(
                        f"{name}={value!r} is not allowed. It must be of type {expected_type.__name__}.", name
                    )
                if name in flags and flags[name] is None:
                    flags[name] = value
        return cls(flags, Config.from_layers(*layers), unused_flags)

    def with_flags(self, **flag_overrides: Any) -> Options:
        """Return a copy with the flags in `flag_overrides` added or replaced."""
        return replace(self, flags=self.flags | flag_overrides)

    def get_required(self, name: str) -> Any:
        """Return the value of the flag `name`. Raise SettingError if it was omitted or is empty."""
        if self.flags[name] in (None, ""):
            raise SettingError(f"--{name} is missing. Pass it as a flag, or set `{name}` in the config file.", name)
        return self.flags[name]

    def get(self, name: str, default: Any = None) -> Any:
        """Return the value of the flag `name`, or `default` if it was omitted or the command does not accept it."""
        return default if self.flags.get(name) is None else self.flags[name]

    def get_present(self, *names: str) -> dict[str, Any]:
        """Return the flags among `names` that have a value, by name."""
        return {name: self.flags[name] for name in names if self.flags.get(name) is not None}

    @property
    def input_paths(self) -> list[str]:
        """The paths of all inputs, including a saved model."""
        return [*self.get_present("saved_path", *INPUT_FLAGS).values(), *self.named_lists.values()]

    @property
    def named_lists(self) -> dict[str, str]:
        """The paths from `--lists NAME=PATH`, by name. A malformed value raises SettingError."""
        paths_by_name = {}
        for assignment in self.get("lists", []):
            name, _, path = assignment.partition("=")
            if not name or not path:
                raise SettingError(f"--lists {assignment} is not of the form NAME=PATH.", "lists")
            paths_by_name[name] = path
        return paths_by_name


def _read_config_file(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except UnicodeError as error:
        raise SettingError(
            f"The config file {path} is not encoded in UTF-8, which TOML requires. Save it as UTF-8.", "config"
        ) from error
    except OSError as error:
        raise SettingError(
            f"The config file {path} cannot be read: {error.strerror}. Check the path.", "config"
        ) from error
    except ValueError as error:
        raise SettingError(
            f"{path} is not valid TOML: {error}. Enclose strings in straight quotes, and paths in single quotes.",
            "config",
        ) from error


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`, and parse the value as TOML. A value that is not valid TOML is taken as a string."""
    key, separator, value = (part.strip() for part in assignment.partition("="))
    if not separator or not key:
        raise SettingError(f"--set {assignment} is not of the form KEY=VALUE.", "set")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
