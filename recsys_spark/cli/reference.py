"""The reference of models and settings, generated from the code, for the command `models` and docs/settings.md."""

import json
from typing import Any

from recsys_spark.cli.options import Options
from recsys_spark.models.base import FittedModel
from recsys_spark.models.config import Config, iter_literal_values
from recsys_spark.models.registry import DEFAULT_MODEL, MODELS, get_model_class
from recsys_spark.settings import OBJECTIVES, Section

INTRODUCTION = """# Settings

Pass a setting or hyperparameter as `--set KEY=VALUE`, in a TOML file (`--config FILE.toml`), or as a keyword argument
in Python. Flags override the file. The file can also contain flags, such as `ratings`, `model`, `n` and `out`.

An unqualified key applies to every model and objective. `ranking.neighbors` or `rating.neighbors` applies to one
objective, and `item-knn.neighbors` to one model; in a file these are sections, and sections of other models are
ignored. Within the file, or within the flags, the more specific key takes precedence.
In Python, write `ranking={"neighbors": 80}`.

`make docs` generates this page from the code.
"""


def execute_models(options: Options) -> str:
    """Return the settings of the model that `options` names, or a list of all models if it names none."""
    if model_name := options.get("name"):
        return _render_model_section(get_model_class(model_name), options.config)
    name_width = max(map(len, MODELS))
    lines = []
    for model_name, model_class in MODELS.items():
        default_marker = " (default)" if model_name == DEFAULT_MODEL else ""
        lines.append(f"{model_name:{name_width}}  {_get_summary(model_class)}{default_marker}")
    return "\n".join([*lines, "", "`recsys-spark models NAME` shows a model's hyperparameters."])


def render_settings_page() -> str:
    """Return the Markdown of docs/settings.md."""
    default_config = Config.from_layers()
    shared_table = _render_settings_table({"": default_config.get_shared_settings()})
    model_sections = [_render_model_section(model_class, default_config) for model_class in MODELS.values()]
    return "\n".join([INTRODUCTION, f"## All models\n\n{shared_table}\n", *model_sections])


def _get_summary(model_class: type[FittedModel[Any]]) -> str:
    return (model_class.__doc__ or "").splitlines()[0]


def _render_model_section(model_class: type[FittedModel[Any]], config: Config) -> str:
    settings_by_objective: dict[str, Section] = {
        objective: config.get_model_settings(model_class, objective) for objective in OBJECTIVES
    }
    table = f"\n{_render_settings_table(settings_by_objective)}\n" if model_class.Settings.model_fields else ""
    return f"## `{model_class.name}`\n\n{_get_summary(model_class)} In Python: `{model_class.__name__}`.\n{table}"


def _render_settings_table(settings_by_objective: dict[str, Section]) -> str:
    """Return a Markdown table with one row per field. All values of `settings_by_objective` have the same class."""
    settings_class = type(next(iter(settings_by_objective.values())))
    lines = ["| Setting | Default | Description |", "|---|---|---|"]
    for name, field in settings_class.model_fields.items():
        description = str(field.description)
        literals = ", ".join(f"`{literal}`" for literal in dict.fromkeys(iter_literal_values(field.annotation)))
        if literals:
            description += f" Named values: {literals}."
        escaped_description = description.strip().replace("|", "\\|")
        lines.append(f"| `{name}` | {_format_default(name, settings_by_objective)} | {escaped_description} |")
    return "\n".join(lines)


def _format_default(name: str, settings_by_objective: dict[str, Section]) -> str:
    """Format the value of the setting `name`, separately for each objective if the values differ."""
    values = {
        objective: _format_value(getattr(settings, name)) for objective, settings in settings_by_objective.items()
    }
    distinct_values = set(values.values())
    if len(distinct_values) == 1:
        return distinct_values.pop()
    return ", ".join(f"{value} for {objective}" for objective, value in values.items())


def _format_value(value: Any) -> str:
    return "" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    print(render_settings_page(), end="")
