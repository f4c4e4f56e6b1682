"""Reading a large CSV file."""

import time

import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.inputs import DENSE, WORK_DIRECTORY, generate_ratings
from benchmarks.measure import print_header, print_row
from recsys_spark.cli import session
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.runtime.classic import ClassicRuntime
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.settings import Settings


def measure_csv() -> None:
    """10 million rows, in one warm session; the best of two"""
    path = str(WORK_DIRECTORY / "ratings.csv")
    pyarrow.csv.write_csv(pq.read_table(generate_ratings(*DENSE)), path)
    spark = session.start()
    plain = spark.read.csv(path, "user long, item long, rating double", header=True)
    ways = {
        "`spark.read.csv` with a schema": lambda: plain.write.format("noop").mode("overwrite").save(),
        "our Spark reader": lambda: ClassicRuntime(spark).read_rows(path, INPUT_SPECS["ratings"], Settings()),
        "our local reader": lambda: LocalRuntime().read_rows(path, INPUT_SPECS["ratings"], Settings()),
    }
    print_header("Way", "Time")
    for name, way in ways.items():
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            way()
            seconds.append(time.perf_counter() - started)
        print_row(name, f"{min(seconds):.1f} s")
    spark.stop()


PARTS = [measure_csv]
