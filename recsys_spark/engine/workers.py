"""The removal of two overheads from Spark's Python workers.

- Before each task, PySpark makes Python reread the index of its zip file, once for each package in it.
- After each task, the garbage collector traverses the objects of all imported libraries.
"""

import gc
import sys
from zipimport import zipimporter

from pyspark.taskcontext import TaskContext

_last_module_count = 0


def reduce_worker_overhead() -> None:
    """In a worker that has imported new modules, drop the cached zip importers and freeze the garbage collector."""
    global _last_module_count
    if len(sys.modules) != _last_module_count and TaskContext.get():
        _last_module_count = len(sys.modules)
        for path, finder in list(sys.path_importer_cache.items()):
            if isinstance(finder, zipimporter):  # An import recreates it on demand.
                del sys.path_importer_cache[path]
        gc.freeze()
