"""The errors that users can fix, and helpers that format their messages."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from typing import Any

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
BARE_TOML_KEY = re.compile(r"[A-Za-z0-9_-]+")

_is_command_line: ContextVar[bool] = ContextVar("is_command_line", default=False)


class InputError(ValueError):
    """Invalid input or settings. The message names the file or setting, the cause and the remedy.

    A message spells the flags and settings that it recommends with `format_flag` and `format_setting`.
    """


class SettingError(InputError):
    """An unknown, invalid or conflicting setting, flag or argument, whose name is `setting`."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class DataError(InputError):
    """An input table that cannot be used. `source` is its path, or its description if it has none."""

    def __init__(self, message: str, source: str | None = None) -> None:
        super().__init__(message)
        self.source = source


class StorageError(InputError):
    """A saved model that cannot be read, or an output directory that cannot be written, at `path`."""

    def __init__(self, message: str, path: object = None) -> None:
        super().__init__(message)
        self.path = None if path is None else str(path)


class GateError(InputError):
    """A nightly gate that stopped the run. `setting` is the tolerance that was exceeded, if the gate has one."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


@contextmanager
def use_command_line_syntax(enabled: bool = True) -> Iterator[None]:
    """Make `format_flag` and `format_setting` return command-line syntax, where the default is Python syntax."""
    token = _is_command_line.set(enabled)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def format_flag(name: str, value: object = None) -> str:
    """Return the argument `name` in the caller's syntax: `--split random` or `split="random"`."""
    if not _is_command_line.get():
        return f"{name}={'' if value is None else _format_python_value(value)}"
    flag = "--" + name.replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def format_setting(name: str, value: object) -> str:
    """Return the setting `name` in the caller's syntax: `--set header=true` or `header=True`."""
    if not _is_command_line.get():
        return f"{name}={_format_python_value(value)}"
    if isinstance(value, Mapping):
        return f"--set {shlex.quote(f'{name} = {_format_toml_table(value)}')}"
    if isinstance(value, list):
        return f"--set {name}=[{','.join(map(str, value))}]"
    return f"--set {name}={json.dumps(value) if isinstance(value, bool) else value}"


def _format_python_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | Mapping) else str(value)


def _format_toml_table(table: Mapping[str, float]) -> str:
    keys = [key if BARE_TOML_KEY.fullmatch(key) else json.dumps(key, ensure_ascii=False) for key in table]
    return "{" + ", ".join(f"{key} = {value:g}" for key, value in zip(keys, table.values(), strict=True)) + "}"


def suggest_alternative(value: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to a mistyped `value`, or lists all if none is close."""
    choices = sorted(set(choices))
    matches = get_close_matches(str(value).lower(), choices, n=1)
    return f"Did you mean '{matches[0]}'?" if matches else f"Choose from: {', '.join(choices)}."


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal displays user data instead of interpreting it."""
    return CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def import_optional(module_name: str, extra: str) -> Any:
    """Import and return the optional dependency `module_name`. Raise InputError, naming `extra`, if it is missing."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"`{extra}` needs {module_name}. Install recsys-spark with its extra: pip install '.[{extra}]'."
        ) from error
