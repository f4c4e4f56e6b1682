"""The daemon that the Python workers of a local session are forked from, with the modules of a task imported.

Each worker would otherwise import the libraries and initialize numba, and search a zipped pyspark for every module.
"""

import gc
import os
import signal
import sys
import threading
import time
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

IDLE_POLL_SECONDS = 0.5
MAX_IDLE_CPU_SECONDS = 0.005  # A worker that uses less CPU time between two polls is idle.


def remove_redundant_archives(search_path: list[str]) -> list[str]:
    """Return `search_path` without the archives inside an unpacked pyspark. A cluster's own archive must stay."""
    directories = [entry for entry in search_path if not entry.endswith((".zip", ".jar"))]
    package = PathFinder.find_spec("pyspark", directories) if PathFinder.find_spec("py4j", directories) else None
    home = Path(package.origin).resolve().parent if package and package.origin else None
    return [entry for entry in search_path if entry in directories or home not in Path(entry).resolve().parents]


def prefer_unpacked_pyspark() -> None:
    """Make `import pyspark` skip Spark's archives, which have no compiled bytecode, if they are redundant."""
    if "pyspark" not in sys.modules:
        sys.path[:] = remove_redundant_archives(sys.path)
        sys.path_importer_cache.clear()


def _initialize_worker() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # An idle worker would print a BrokenPipeError when the JVM exits.
    threading.Thread(target=_release_memory_when_idle, daemon=True).start()


def _release_memory_when_idle() -> None:
    """Release the buffers that a busy worker keeps for its next block, since Spark may leave it idle for long."""
    from recsys_spark.engine.machine import release_free_memory

    was_idle = True
    while True:
        start_time = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        is_idle = time.process_time() - start_time < MAX_IDLE_CPU_SECONDS
        if is_idle and not was_idle:
            release_free_memory()
        was_idle = is_idle


def main() -> None:
    prefer_unpacked_pyspark()
    gc.disable()
    import numpy as np
    from pyspark import daemon

    from recsys_spark.kernels.block import sort_by_counting

    for module_name in ("pandas", "pyspark.worker", "recsys_spark.api.model", "recsys_spark.runtime.classic"):
        import_module(module_name)
    sort_by_counting(np.zeros(1), 1)  # The first call of a kernel initializes numba.
    gc.freeze()
    gc.enable()
    os.register_at_fork(after_in_child=_initialize_worker)
    daemon.manager()


if __name__ == "__main__":
    main()
