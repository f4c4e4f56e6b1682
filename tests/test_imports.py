import importlib
import pkgutil

import pytest

import recsys_spark

MODULES = [module.name for module in pkgutil.walk_packages(recsys_spark.__path__, "recsys_spark.")]


@pytest.mark.parametrize("module_name", [name for name in MODULES if not name.endswith("__main__")])
def test_module_imports(module_name):
    assert importlib.import_module(module_name).__name__ == module_name
