"""Creation of the Spark session: the submitted one under spark-submit, otherwise a local one sized to the machine."""

import logging
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from recsys_spark import run_log
from recsys_spark.cli.java import launch_jvm
from recsys_spark.engine import machine
from recsys_spark.engine.spark.cluster import (
    require_supported_session,
    start_python_workers,
)
from recsys_spark.runtime import sessions

HEAP_SHARE = 0.35  # of the machine's memory; Python workers allocate outside the heap
MIN_HEAP_BYTES = 2**30
MAX_MEMORY_FRACTION = 0.75  # of the heap, for spark.memory.fraction
CACHE_BYTES_PER_CORE = 2**29  # Further blocks spill to disk, where the page cache holds them while memory is free.
YOUNG_BYTES_PER_CORE = 128 * 2**20  # Otherwise garbage fills a third of the heap before it is collected.
DEFAULT_PROPERTIES = {
    "spark.app.name": "recsys-spark",
    "spark.sql.session.timeZone": "UTC",  # Otherwise timestamps without a zone would use the machine's zone.
    "spark.ui.showConsoleProgress": "false",
    "spark.buffer.size": str(2**20),  # of the socket to a Python worker, which carries whole blocks
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # If this were enabled, DataFrames and RDDs would use separate pools of Python workers.
    "spark.sql.execution.pyspark.udf.simplifiedTraceback.enabled": "false",
}
# Python workers would otherwise return their large buffers to the system, and fault in new pages for each block.
MALLOC_TUNABLES = ":".join(
    f"glibc.malloc.{option}" for option in ("hugetlb=1", "mmap_max=0", "arena_max=1", f"trim_threshold={2**28}")
)
LOCAL_PROPERTIES = {
    "spark.executorEnv.GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", MALLOC_TUNABLES),
    "spark.python.daemon.module": "recsys_spark.cli.worker",
    "spark.python.unix.domain.socket.enabled": str(os.name == "posix"),  # TCP adds a 40 ms delay.
}


def start(enable_hive: bool = False) -> SparkSession:
    """Return the active Spark session, or create one.

    Args:
        enable_hive: Whether a local session opens the Hive metastore, for `table:` inputs. A submitted job always
            uses the catalog that it was configured with.

    Raises:
        InputError: If Java or Spark is missing or unsupported.
    """
    if sessions.is_connect_selected():
        return sessions.start_connect_session()
    if active_session := SparkSession.getActiveSession():
        return active_session
    with run_log.log_stage("Start Spark"):
        for logger_name in ("py4j", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)  # `dictConfig` would reset `disabled`.
        is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
        if not is_submitted:
            launch_jvm(_build_launch_properties(enable_hive))
        SparkContext._ensure_initialized()
        conf = SparkConf()
        is_local = conf.get("spark.master", "").startswith("local[")
        if is_local:
            os.environ["PYSPARK_PYTHON"] = sys.executable
        default_properties = DEFAULT_PROPERTIES | LOCAL_PROPERTIES if is_local else DEFAULT_PROPERTIES
        for key, value in default_properties.items():
            conf.setIfMissing(key, value)
        conf.setIfMissing("spark.log.level", "ERROR" if is_submitted else "OFF")
        spark = SparkSession.builder.config(conf=conf).getOrCreate()
        require_supported_session(spark)
        _cache_jvm_classes(spark._jvm)
        if is_local:  # Start the Python workers while Spark SQL initializes.
            threading.Thread(target=_try_start_python_workers, args=[spark], daemon=True).start()
        return spark


def _cache_jvm_classes(jvm: Any) -> None:
    """Cache class lookups on `jvm`. Otherwise Py4J searches all jars for them at every step of a plan."""
    for class_name in ("PythonRDD", "PythonUtils", "SimplePythonFunction", "PairwiseRDD", "PythonPartitioner"):
        setattr(jvm, class_name, getattr(jvm, class_name))


def _try_start_python_workers(spark: SparkSession) -> None:
    with suppress(Exception):  # The command may exit first, and it reports any real failure itself.
        start_python_workers(spark)


def _build_launch_properties(enable_hive: bool) -> dict[str, str]:
    """Return the Spark properties of a local session that is sized to the available cores and memory."""
    memory_bytes = machine.get_memory_limit()
    core_count = machine.get_usable_core_count()
    heap_bytes = max(int(memory_bytes * HEAP_SHARE), MIN_HEAP_BYTES)
    memory_fraction = min(core_count * CACHE_BYTES_PER_CORE / heap_bytes, MAX_MEMORY_FRACTION)
    young_bytes = min(core_count * YOUNG_BYTES_PER_CORE, heap_bytes // 3)
    return {
        "spark.master": f"local[{core_count}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{heap_bytes >> 20}m",
        "spark.driver.defaultJavaOptions": f"-XX:MaxNewSize={young_bytes >> 20}m",
        "spark.memory.fraction": f"{memory_fraction:.3f}",
        "spark.driver.maxResultSize": "0",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": str(core_count),
        "spark.shuffle.compress": "false",
        "spark.broadcast.compress": "false",
        "spark.sql.catalogImplementation": "hive" if enable_hive else "in-memory",
    }
