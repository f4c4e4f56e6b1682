"""Reference-counted RDD caching: an RDD is unpersisted as soon as its handle is no longer referenced.

Spark's ContextCleaner would wait for a garbage collection in the JVM.
"""

import queue
import threading
import time
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pyspark import RDD, SparkContext, StorageLevel

from recsys_spark.engine.spark.mapped_files import MappedFiles

# With `deserialized`, the JVM stores the pickled bytes without serializing them again.
CACHE_LEVEL = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)
JOB_POLL_SECONDS = 0.25

# A finalizer can run during a Py4J call, so a separate thread unpersists the RDDs.
_release_queue: queue.SimpleQueue[Any] = queue.SimpleQueue()


class CacheHandle:
    """Keeps `rdd` cached while this object is referenced.

    If `is_local_checkpoint`, the RDD has no lineage and cannot be recomputed, so its descendants must keep the handle.
    Any `files` that the cached values refer to are deleted with them.
    """

    def __init__(self, rdd: RDD[Any], is_local_checkpoint: bool = False, files: MappedFiles | None = None) -> None:
        self.is_local_checkpoint = is_local_checkpoint
        _start_release_thread()
        weakref.finalize(self, _release_queue.put, (rdd._jrdd, rdd.context, files)).atexit = False


def wait_until_released() -> None:
    """Block until the RDDs of all finalized handles have been unpersisted."""
    _start_release_thread()
    released = threading.Event()
    _release_queue.put(released)
    released.wait()


@cache
def _start_release_thread() -> None:
    threading.Thread(target=_process_release_queue, name="recsys-spark cache", daemon=True).start()


def _process_release_queue() -> None:
    while True:
        request = _release_queue.get()
        if isinstance(request, threading.Event):
            request.set()
        else:
            with suppress(Exception):  # The session has stopped.
                _release_rdd(*request)


def _release_rdd(java_rdd: Any, context: SparkContext, files: MappedFiles | None) -> None:
    paths = files.list_paths() if files else []  # A later recomputation writes other files.
    java_rdd.unpersist(bool(paths))
    if paths:
        job_ids = set(context.statusTracker().getActiveJobsIds())
        threading.Thread(target=_delete_after_jobs, args=(paths, context, job_ids), daemon=True).start()


def _delete_after_jobs(paths: list[Path], context: SparkContext, job_ids: set[int]) -> None:
    """Delete `paths` once the jobs `job_ids` have ended, since their tasks may have read references to them."""
    with suppress(Exception):  # The session has stopped, and has deleted its directory.
        while job_ids:
            time.sleep(JOB_POLL_SECONDS)
            job_ids.intersection_update(context.statusTracker().getActiveJobsIds())
        for path in paths:
            path.unlink()
