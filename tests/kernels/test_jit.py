import pkgutil
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from numba.extending import is_jitted
from pyspark import cloudpickle

import recsys_spark
from recsys_spark import kernels

OUTER = (
    "from .jit import compile_kernel\nfrom .inner import number\n@compile_kernel\ndef outer():\n    return number()\n"
)
INNER = "from .jit import compile_inline\n@compile_inline\ndef number():\n    return {}\n"


def test_a_kernel_is_recompiled_when_an_inlined_function_changes(tmp_path):
    package = tmp_path / "upgraded"
    package.mkdir()
    shutil.copy(Path(kernels.__file__).with_name("jit.py"), package)
    (package / "__init__.py").touch()
    (package / "outer.py").write_text(OUTER)
    for number in ("1", "22"):
        (package / "inner.py").write_text(INNER.format(number))
        command = [sys.executable, "-c", "from upgraded.outer import outer; print(outer())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == number


def test_every_kernel_is_pickled_by_name():
    actual = pkgutil.walk_packages(recsys_spark.__path__, "recsys_spark.")
    modules = [import_module(module.name) for module in actual if not module.name.endswith("__main__")]
    compiled = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    assert len(compiled) > 30
    for entry in compiled:
        pickled = cloudpickle.dumps(entry)
        assert b"numba" not in pickled and cloudpickle.loads(pickled) is entry
