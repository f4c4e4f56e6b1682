"""Spark Connect beside a classic session and MLlib's ALS. Each time includes the start of the JVM."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil
import pyspark

from benchmarks.inputs import DENSE, generate_ratings
from benchmarks.measure import Cost, measure_cli, measure_peer, monitor_process, print_header, print_row, read_manifest

PORT = 15078
SERVER_PROPERTIES = {
    "spark.master": "local[2]",
    "spark.driver.memory": "4g",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.connect.grpc.binding.port": PORT,
    "spark.ui.enabled": "false",
}
JOBS = {
    "auto": {"model": "auto", "objective": "ranking", "engine": "spark"},
    "factorized-similarity": {"model": "factorized-similarity", "objective": "rating", "engine": "spark"},
}


def _measure_connect_run(ratings: Path, settings: dict[str, Any]) -> list[Any]:
    """Start a server, run the job, and return the cells of its row."""
    spark_home = Path(pyspark.__file__).parent
    command = [spark_home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [word for key, value in SERVER_PROPERTIES.items() for word in ("--conf", f"{key}={value}")]
    variables = {"SPARK_HOME": str(spark_home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    server = psutil.Popen(
        [*command, "spark-internal"], env=os.environ | variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        with monitor_process(server) as server_cost:
            while server.poll() is None and not _is_listening():
                time.sleep(0.1)
            client_cost = measure_cli(
                "run", "--ratings", ratings, before=["env", f"SPARK_REMOTE=sc://127.0.0.1:{PORT}"], **settings
            )
    finally:
        server.kill()
    total = Cost(server_cost.seconds, server_cost.peak + client_cost.peak)
    transfers = [f"{byte_count / 1e9:.2f} GB" for byte_count in read_manifest()["work_directory"]["bytes"].values()]
    return [*total.cells, f"{server_cost.worker:.2f} GB", f"{client_cost.peak:.2f} GB", *transfers]


def _is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def _print_connect_header() -> None:
    print_header("Job", "Time", "Memory", "Largest worker", "Client", "Written", "Shuffled")


def measure_speed() -> None:
    """10M ratings"""
    ratings = generate_ratings(*DENSE)
    _print_connect_header()
    for name, settings in JOBS.items():
        print_row(f"{name}, Connect", *_measure_connect_run(ratings, settings))
    print_row("auto, classic", *measure_cli("run", "--ratings", ratings, **JOBS["auto"]).cells)
    print_row("MLlib's ALS", *measure_peer("als", ratings).cells)


def measure_scale() -> None:
    """ten times the users and the ratings"""
    user_count, item_count, rating_count = DENSE
    ratings = generate_ratings(10 * user_count, 5 * item_count, 10 * rating_count)
    _print_connect_header()
    for name, settings in reversed(JOBS.items()):
        print_row(f"{name}, Connect", *_measure_connect_run(ratings, settings))


PARTS = [measure_speed, measure_scale]
