from importlib import import_module
from pkgutil import iter_modules

import benchmarks


def test_every_benchmark_module_can_be_imported(real_data):
    names = [module.name for module in iter_modules(benchmarks.__path__) if module.name != "__main__"]
    modules = [import_module(f"benchmarks.{name}") for name in names]
    assert sum(hasattr(module, "PARTS") for module in modules) > 10
