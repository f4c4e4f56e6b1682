"""Every model through every command and interface, on each shape of input, at one size and at ten times that.

python -m benchmarks everything models=auto,ease shapes=dense interfaces=cli,python sizes=100000,1000000
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from timeit import timeit
from typing import Any

import pandas as pd
import psutil
from pyspark.sql import DataFrame

import recsys_spark
from benchmarks.inputs import WORK_DIRECTORY
from benchmarks.measure import (
    CLI,
    OUT,
    Cost,
    build_submit_command,
    measure_command,
    monitor_process,
    print_header,
    print_row,
)
from benchmarks.peers.spark import start_session
from benchmarks.shapes import SHAPES, Sample, get_sample
from recsys_spark.engine.spark.cluster import count_started_jobs
from recsys_spark.models.registry import MODELS

ROOT, MODEL = Path(__file__).parents[1], WORK_DIRECTORY / "model"
COMMANDS = ("train", "recommend", "predict", "similar", "explain", "audience", "evaluate")  # most need the first
EVENT_LOG_MODELS = ("buy-again", "next-item", "embedding")
Runs = dict[str, Callable[[], Cost]]


def create_process_runs(start: Callable[[str], Sequence[Any]], model: str, data: Sample) -> Runs:
    training = [
        "--ratings",
        data.ratings,
        "--model",
        model,
        *["--items", data.items] * bool(MODELS[model].item_feature_kinds),
    ]
    training += [f"--set={key}={value}" for key, value in data.settings.items()]
    out, audience_items = ["--overwrite", "--out", OUT], WORK_DIRECTORY / "for.csv"
    audience_items.write_text(f"item\n{data.item}\n")
    commands = {
        "train": [*training, "--overwrite", "--out", MODEL],
        "recommend": [MODEL, *out],
        "predict": [MODEL, "--pairs", data.pairs, *out],
        "similar": [MODEL, "--of", "items", *out],
        "explain": [MODEL, "--user", data.user],
        "audience": [MODEL, "--for", audience_items, *out],
        "evaluate": [*training, *out],
    }
    return {command: partial(measure_command, *start(command), *arguments) for command, arguments in commands.items()}


def create_python_runs(model: str, data: Sample) -> Runs:
    """In one session of the caller's own, whose start is left out."""
    spark, items = _get_session(), data.items if MODELS[model].item_feature_kinds else None
    estimator, load_model = getattr(recsys_spark, MODELS[model].__name__), partial(recsys_spark.load, spark, MODEL)

    def write_frame(frame: DataFrame) -> None:
        frame.write.parquet(str(WORK_DIRECTORY / "table"), mode="overwrite")

    commands = {
        "train": lambda: estimator(**data.settings).fit(data.ratings, items).save(MODEL, True),
        "recommend": lambda: write_frame(load_model().recommend()),
        "predict": lambda: write_frame(load_model().predict(data.pairs)),
        "similar": lambda: write_frame(load_model().similar("items")),
        "explain": lambda: load_model().explain(data.user),
        "audience": lambda: write_frame(load_model().audience([data.item])),
        "evaluate": lambda: recsys_spark.evaluate(data.ratings, [model], items=items, **data.settings),
    }
    return {command: partial(_measure_call, call) for command, call in commands.items()}


def create_online_runs(model: str, data: Sample) -> Runs:
    """Each call but the training is the second of its kind to an open model."""
    load_model = cache(partial(recsys_spark.open_model, MODEL))

    def time_second_call(method: str, *arguments: Any) -> Cost:
        call = partial(getattr(load_model(), method), *arguments)
        call()
        return Cost(timeit(call, number=1))

    return {
        "train": create_python_runs(model, data)["train"],
        "recommend": partial(time_second_call, "recommend", data.user),
        "predict": partial(time_second_call, "predict", data.user, [data.item]),
        "similar": partial(time_second_call, "similar", data.item),
        "explain": partial(time_second_call, "explain", data.user, data.item),
        "audience": partial(time_second_call, "audience", data.item),
    }


def _measure_call(call: Callable[[], Any]) -> Cost:
    before = count_started_jobs(_get_session())
    with monitor_process(psutil.Process()) as cost:
        call()
    cost.jobs = count_started_jobs(_get_session()) - before
    return cost


@cache
def _get_session() -> Any:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    spark = start_session()
    spark.sparkContext.setLogLevel("ERROR")
    warmup_sample = get_sample("dense", 10_000)
    recsys_spark.UserKNN().fit(warmup_sample.ratings).recommend().count()
    return spark


INTERFACES = {
    "cli": partial(create_process_runs, lambda command: [*CLI, command]),
    "spark-submit": partial(create_process_runs, build_submit_command),
    "python": create_python_runs,
    "open_model": create_online_runs,
}


def measure_matrix(
    models: Sequence[str] = tuple(MODELS),
    shapes: Sequence[str] = tuple(SHAPES),
    interfaces: Sequence[str] = tuple(INTERFACES),
    commands: Sequence[str] = COMMANDS,
    sizes: Sequence[str] = ("100000", "1000000"),
) -> None:
    """time, peak memory and Spark jobs; growth is the time against that at the size before"""
    columns = ["Interface", "Shape", "Model", "Ratings", "Command", "Seconds", "GB", "Jobs", "Growth"]
    print_header(*columns)
    results = []
    for interface, shape, model in product(interfaces, shapes, models):
        if model in EVENT_LOG_MODELS and shape != "log":
            continue
        previous_seconds: dict[str, float] = {}
        for size in map(int, sizes):
            runs = INTERFACES[interface](model, get_sample(shape, size))
            for command in filter(runs.__contains__, commands):
                cost = runs[command]()
                growth = round(cost.seconds / previous_seconds[command], 1) if command in previous_seconds else ""
                previous_seconds[command] = cost.seconds
                figures = (f"{cost.seconds:.3g}", round(cost.peak, 1), cost.jobs, growth)
                results.append((interface, shape, model, size, command, *figures))
                print_row(*results[-1])
    pd.DataFrame(results, columns=columns).to_csv(WORK_DIRECTORY / "everything.csv", index=False)


PARTS = [measure_matrix]
