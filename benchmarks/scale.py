"""A million users with very sparse ratings."""

import pandas as pd

from benchmarks.inputs import DENSE, SPARSE, WORK_DIRECTORY, generate_ratings
from benchmarks.measure import OUT, measure_cli, print_header, print_row, read_manifest


def measure_million_users() -> None:
    """`run` at a tenth of the size, at full size, and with a small memory budget"""
    tenth, full = generate_ratings(*(size // 10 for size in SPARSE)), generate_ratings(*SPARSE)
    print_header("Model", "Input", "Blocks of users", "Time", "Memory", "Same lists")
    for model in ("user-knn", "item-knn"):
        for name, path in (("a tenth", tenth), ("full", full)):
            cost = measure_cli("run", "--ratings", path, "--model", model)
            print_row(f"`{model}`", name, read_manifest()["data"]["ratings"]["blocks"], *cost.cells, "")
        small = WORK_DIRECTORY / "small-budget"
        cost = measure_cli("run", "--ratings", full, "--model", model, out=small, memory_budget="128MiB")
        same = pd.read_parquet(small / "recommendations").equals(pd.read_parquet(OUT / "recommendations"))
        print_row(f"`{model}`", "full, 128 MiB", read_manifest(small)["data"]["ratings"]["blocks"], *cost.cells, same)


def measure_cores() -> None:
    """one core against two, each less the time of a run on 500 ratings"""
    print_header("Model", "Input", "One core", "Two cores", "Two are faster by")

    def time_on_cpus(cpus: str, model: str, size: tuple[int, int, int]) -> float:
        return measure_cli(
            "run", "--ratings", generate_ratings(*size), "--model", model, before=("taskset", "-c", cpus)
        ).seconds

    start = {cpus: time_on_cpus(cpus, "popular", (50, 50, 500)) for cpus in ("0", "0,1")}
    sizes = {"10M ratings": DENSE, "a million users": SPARSE}
    for model, name in (
        ("user-knn", "10M ratings"),
        ("factorized-similarity", "10M ratings"),
        ("item-knn", "a million users"),
    ):
        seconds = [time_on_cpus(cpus, model, sizes[name]) - start[cpus] for cpus in start]
        print_row(f"`{model}`", name, *(f"{value:.1f} s" for value in seconds), f"{seconds[0] / seconds[1]:.2f}")


PARTS = [measure_million_users, measure_cores]
