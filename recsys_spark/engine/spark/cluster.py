"""Queries about a Spark session: its versions, resources and progress."""

from pyspark import SparkContext
from pyspark.sql import SparkSession

from recsys_spark.errors import InputError


def require_supported_session(spark: SparkSession) -> None:
    """Raise InputError if `spark` runs on an unsupported Java version."""
    check_versions(spark.version, spark._jvm.System.getProperty("java.specification.version"))  # type: ignore[union-attr]


def check_versions(spark_version: str, java_version: str) -> None:
    """Raise InputError for Spark 3 on Java 21 or later, where its Arrow library fails (SPARK-44247)."""
    if spark_version.startswith("3.") and float(java_version) >= 21:
        raise InputError(
            f"Spark {spark_version} cannot use Arrow on Java {java_version}. "
            "Set JAVA_HOME to a Java 17, or use Spark 4."
        )


def is_local(spark: SparkSession) -> bool:
    """Return whether `spark` runs in local mode."""
    return bool(spark.sparkContext._jsc.isLocal())


def count_driver_cores(spark: SparkSession) -> int:
    """Return the number of threads that may compute on the driver."""
    context = spark.sparkContext
    return context.defaultParallelism if is_local(spark) else int(context.getConf().get("spark.driver.cores", "1"))


def count_executors(context: SparkContext) -> int:
    """Return the current number of executors. Spark also lists the driver, which in local mode is the only entry."""
    return max(int(context._jsc.sc().getExecutorMemoryStatus().size()) - 1, 1)


def count_started_jobs(spark: SparkSession) -> int:
    """Return the number of jobs that the context of `spark` has started."""
    return int(spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs())


def get_task_progress() -> tuple[int, int]:
    """Return the completed and total task counts of the active stages."""
    if (context := SparkContext._active_spark_context) is None:
        return 0, 0
    tracker = context.statusTracker()
    stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


def start_python_workers(spark: SparkSession) -> None:
    """Start a Python worker for each core, which takes about one second."""
    core_count = spark.sparkContext.defaultParallelism
    spark.sparkContext.parallelize(range(core_count), core_count).count()
