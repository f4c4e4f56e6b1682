"""What a run costs on a cluster of two executors, at a hundredth and at a tenth of a billion ratings.

As a script, this is the CLI, which then prints the bytes that tasks wrote to shuffles, and those that they read.
"""

import os
import sys
from pathlib import Path

import psutil
import pyspark

from benchmarks.inputs import SPARSE, generate_ratings
from benchmarks.measure import OUT, measure_command, monitor_process, print_header, print_row, read_manifest
from benchmarks.namespaces import DRIVER_ADDRESS, MASTER_URL, count_sent_bytes, start_cluster

GOAL = (10_000_000, 1_000_000, 1_000_000_000)  # users, items, ratings
AUTO, FACTORIZED = ["model=auto", "objective=ranking"], ["model=factorized-similarity", "objective=rating"]
CLUSTER = {
    "spark.master": MASTER_URL,
    "spark.executor.memory": "2g",
    "spark.driver.memory": "4g",
    "spark.driver.host": DRIVER_ADDRESS,
    "spark.driver.maxResultSize": "0",
    "spark.pyspark.python": sys.executable,
    "spark.python.daemon.module": "recsys_spark.cli.worker",
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.cores.max": "2",
    "spark.ui.enabled": "false",
}


def _print_cost_table(ratings: Path, *runs: list[str]) -> None:
    print_header("Settings", "Time", "Blocks", "Network", "Shuffled", "Read", "Memory", "Largest Python process")
    spark_home = Path(pyspark.__file__).parent
    os.environ |= {"SPARK_HOME": str(spark_home), "SPARK_LOCAL_IP": DRIVER_ADDRESS, "SPARK_SCALA_VERSION": "2.13"}
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    submit = [
        spark_home / "bin/spark-submit",
        *(word for key, value in CLUSTER.items() for word in ("--conf", f"{key}={value}")),
        __file__,
    ]
    for settings in runs:
        sets = [f"--set={setting}" for setting in settings]
        with start_cluster(spark_home), monitor_process(psutil.Process()) as cost:
            output = measure_command(*submit, "run", "--ratings", ratings, *sets, "--out", OUT, "--overwrite").output
            sent_bytes = count_sent_bytes()
        counted = next(line for line in output.splitlines() if line.startswith("Bytes: ")).split()[1:]
        moved = [int(count) / 1e9 for count in (sent_bytes, *counted)]
        sizes = (f"{size:.2f} GB" for size in (*moved, cost.peak, cost.worker))
        print_row(" ".join(settings), cost.cells[0], read_manifest()["data"]["ratings"]["blocks"], *sizes)


def measure_hundredth() -> None:
    """100,000 users, 10,000 items and 10M ratings"""
    _print_cost_table(generate_ratings(*(size // 100 for size in GOAL)), AUTO, FACTORIZED)


def measure_tenth() -> None:
    """a million users, 100,000 items and 100M ratings"""
    _print_cost_table(generate_ratings(*(size // 10 for size in GOAL)), AUTO, FACTORIZED)


def measure_sparse() -> None:
    """ten ratings a user, 1M and 10M in all; with a tenth of the budget, they have the blocks of ten times as many"""
    scaled, brief = ["memory_budget=51MiB", "engine=spark"], ["steps=3", "early_stopping=false"]
    for divisor in (10, 1):
        _print_cost_table(
            generate_ratings(*(size // divisor for size in SPARSE)), AUTO + scaled, FACTORIZED + scaled + brief
        )


PARTS = [measure_hundredth, measure_tenth, measure_sparse]

if __name__ == "__main__":
    from recsys_spark.cli.app import main

    try:
        main()
    finally:
        listed = pyspark.SparkContext.getOrCreate()._jsc.sc().statusStore().executorList(False)
        executors = [listed.apply(number) for number in range(listed.size())]
        shuffled = sum(executor.totalShuffleWrite() for executor in executors)
        print("Bytes:", shuffled, sum(executor.totalInputBytes() for executor in executors))
