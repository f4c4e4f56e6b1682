"""What all batch commands share: the choice of the runtime, and the atomic output directory."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from recsys_spark import run_log
from recsys_spark.cli.options import Options
from recsys_spark.cli.worker import prefer_unpacked_pyspark
from recsys_spark.engine.memory_errors import translate_memory_errors
from recsys_spark.files import TABLE_PREFIX
from recsys_spark.ingest.readers.listing import find_roots
from recsys_spark.runtime import sessions
from recsys_spark.runtime.base import Runtime
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.serving.audience import MAX_AUDIENCE_SIZE
from recsys_spark.serving.request import check_list_length
from recsys_spark.settings import MAX_LIST_LENGTH
from recsys_spark.storage.output import OutputWriter, open_output

if TYPE_CHECKING:
    from recsys_spark.runtime.catalog_table import CatalogTable
    from recsys_spark.runtime.spark import SparkRuntime

# The main results of the commands. The first word is the name of the result's directory.
RESULT_COLUMNS = {
    "recommendations": ("user", "item", "rank", "score", "source"),
    "audience": ("item", "user", "rank", "score", "source"),
    "similar users": ("user", "neighbor", "similarity", "rank"),
    "similar items": ("item", "neighbor", "similarity", "rank"),
}


def create_runtime(options: Options) -> Runtime:
    """Return Spark if the process has a session or `engine=spark` is set, and else a runtime that starts it on demand.

    Raises:
        InputError: If `--n` is out of range, or an input path does not exist.
    """
    check_list_length(options.get("n", 1), MAX_AUDIENCE_SIZE if "for" in options.flags else MAX_LIST_LENGTH)
    uses_catalog = bool(options.get("out_table")) or any(path.startswith(TABLE_PREFIX) for path in options.input_paths)
    start_spark = partial(_start_spark, enable_hive=uses_catalog)
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    has_session = is_submitted or sessions.is_connect_selected() or sessions.find_session() is not None
    runtime = (
        start_spark()
        if has_session or options.config.get_shared_settings().engine == "spark"
        else LocalRuntime(start_spark)
    )
    for path in options.input_paths:  # Report a mistyped path before training starts.
        if not path.startswith(TABLE_PREFIX) and path != options.get("saved_path"):
            find_roots(runtime.open_path(path))
    return runtime


def _start_spark(enable_hive: bool) -> SparkRuntime:
    if spark := sessions.find_session():
        return sessions.create_spark_runtime(spark)
    if sessions.is_connect_selected():
        return sessions.create_spark_runtime(sessions.start_connect_session())
    prefer_unpacked_pyspark()
    from recsys_spark.cli import session  # It needs the full PySpark.

    return sessions.create_spark_runtime(session.start(enable_hive))


def open_output_table(runtime: Runtime, options: Options, result_name: str) -> CatalogTable | None:
    """Return the table `--out-table`, if any. Raise StorageError unless it suits the result `result_name`."""
    if options.get("out_table") is None:
        return None
    from recsys_spark.runtime.catalog_table import CatalogTable

    table = CatalogTable.from_name(runtime.get_spark_runtime("--out-table needs a catalog"), options.get("out_table"))
    table.check_columns(RESULT_COLUMNS[result_name])
    return table


@contextmanager
def open_job(options: Options, result_name: str | None = None) -> Iterator[tuple[Runtime, OutputWriter]]:
    """Yield a runtime and a writer for `--out`. On success, commit the output and log a summary of it.

    `result_name` is the key in `RESULT_COLUMNS` of the table that is then copied to `--out-table`.
    """
    start_time = time.perf_counter()
    output_path = options.get_required("out")
    runtime = create_runtime(options)
    output_table = open_output_table(runtime, options, result_name) if result_name else None
    overwrite = options.get("overwrite", False)
    with (
        translate_memory_errors(),
        open_output(runtime.open_path(output_path), overwrite, options.input_paths) as (output, run_record),
        runtime.use_work_directory(output.work_directory),
    ):
        yield runtime, output
    if output_table and result_name:
        output_table.replace_rows(output.target / result_name.partition(" ")[0])
    for table_name, table_stats in run_record.facts.get("tables", {}).items():
        _log_table_stats(table_name, table_stats)
    job_count = runtime.count_spark_jobs()
    jobs = f" and {job_count} Spark jobs" if job_count else ""
    run_log.log.info("Wrote %s in %.0f s%s", output_path, time.perf_counter() - start_time, jobs)


def _log_table_stats(table_name: str, table_stats: dict[str, Any]) -> None:
    summary = f"{table_stats['rows']:,} rows"
    if "fallback_share" in table_stats:
        summary += f", {table_stats['fallback_share']:.1%} of them fallback"
    run_log.log.info("%s: %s", table_name, summary)
