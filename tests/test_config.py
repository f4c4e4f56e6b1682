import re
from pathlib import Path

import pytest

from recsys_spark.cli import reference
from recsys_spark.cli.options import Options
from recsys_spark.errors import SettingError
from recsys_spark.models.config import Config
from recsys_spark.models.registry import MODELS


def resolve_neighbors(*layers):
    config = Config.from_layers(*layers)
    return [config.get_model_settings(MODELS["user-knn"], objective).neighbors for objective in ("rating", "ranking")]


def test_objective_prefix_overrides_unprefixed_key():
    assert resolve_neighbors({"ranking.neighbors": 2, "neighbors": 1}) == [1, 2]


def test_most_specific_key_of_the_model_takes_precedence():
    layer = {"user-knn": {"rating": {"neighbors": 3}, "neighbors": 4}, "item-knn.neighbors": 5}
    assert resolve_neighbors(layer) == [3, 4]


def test_later_layer_overrides_more_specific_key():
    assert resolve_neighbors({"ranking": {"neighbors": 2}}, {"neighbors": "all"}) == ["all", "all"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"neighbours": 5}, "no setting 'neighbours'. Did you mean 'neighbors'"),
        ({"rankin.neighbors": 5}, "Did you mean 'ranking'"),
        ({"similarity": "pearsons"}, "Did you mean 'pearson'"),
        ({"neighbors": 0}, "greater than or equal to 1. It can also be all"),
        ({"shrinkage": float("nan")}, "finite"),
        ({"ranking.seed": 1}, "applies to the whole run"),
        ({"scale": [5, 1]}, "lowest, highest"),
        ({"neighbors": 5}, "not a setting of popular"),
    ],
)
def test_invalid_setting_raises_with_hint(settings, message):
    with pytest.raises(SettingError, match=message):
        Config.from_layers(settings).validate_for_models(["popular"])


@pytest.mark.parametrize("path", sorted(Path("conf").glob("*.toml")), ids=str)
def test_bundled_config_is_valid(path):
    assert Options.from_arguments({"config": path, "settings": None}).config.entries


def test_settings_page_is_up_to_date():
    assert Path("docs/settings.md").read_text() == reference.render_settings_page(), "run `make docs`"


def test_oldest_constraints_equal_dependency_lower_bounds():
    bounds = re.findall(r'"([\w-]+)>=([\d.]+)', Path("pyproject.toml").read_text())
    assert set(bounds) == set(re.findall(r"(?m)^([\w-]+)==([\d.]+)", Path("constraints-oldest.txt").read_text()))
