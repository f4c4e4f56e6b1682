"""Single requests to a saved model: `open_model`, and `serve`."""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import fit_model
from benchmarks.inputs import DATA, DENSE, WORK_DIRECTORY, generate_ratings
from benchmarks.measure import CLI, measure_cli, measure_command, print_header, print_row
from recsys_spark import open_model
from recsys_spark.models.registry import MODELS

RATINGS = DATA / "ml-1m/random/train.parquet"
PORT = 8765
OPEN_MODEL_SCRIPT = """
import sys, time, psutil
from recsys_spark import open_model
before, started = psutil.Process().memory_info().rss, time.perf_counter()
model = open_model(sys.argv[1])
for _ in range(2):
    print(f"{time.perf_counter() - started:.1f} s, {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB")
    model.recommend(1)
"""


def measure_median_time(call, values) -> str:
    times = []
    for value in values:
        started = time.perf_counter()
        call(value)
        times.append(time.perf_counter() - started)
    return f"{np.median(times) * 1000:.2f} ms"


def measure_requests() -> None:
    """the median of 300 on ml-1m/random with its text, and how many lists equal those of the batch"""
    ratings = pd.read_parquet(RATINGS)
    users = np.random.default_rng(0).choice(ratings["user"].unique(), 300, replace=False).tolist()
    histories = ratings[ratings["user"].isin(users)].groupby("user")["item"].apply(lambda items: list(items[:20]))
    print_header("Model", "A stored user", "A live history of 20", "`similar`", "The batch's list")
    for name in (name for name in MODELS if name not in ("next-item", "embedding")):  # it has no times or vectors
        batch_model = fit_model(name, "ml-1m/random", seen=[] if name == "buy-again" else "all")
        batch_model.save(WORK_DIRECTORY / name, overwrite=True)
        model, batch = open_model(WORK_DIRECTORY / name), batch_model.recommend(users=users).toPandas()
        expected = batch.sort_values("rank").groupby("user")["item"].apply(list)
        match_share = np.mean([[entry.item for entry in model.recommend(user)] == expected[user] for user in users])
        history_time = measure_median_time(lambda items, model=model: model.recommend(history=items), histories)
        similar = measure_median_time(model.similar, histories.str[0])
        print_row(f"`{name}`", measure_median_time(model.recommend, users), history_time, similar, f"{match_share:.1%}")
    print_row("implicit's ALS", _time_implicit_als(ratings, users), "", "", "")


def _time_implicit_als(ratings: pd.DataFrame, users: list[int]) -> str:
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((ratings["rating"].astype("f4"), (ratings["user"], ratings["item"])))
    with threadpool_limits(1, "blas"):  # as its docs advise
        model = AlternatingLeastSquares(factors=64, iterations=3)
        model.fit(matrix, show_progress=False)
        return measure_median_time(lambda user: model.recommend(user, matrix[user]), users)


def measure_opening() -> None:
    """a model of 10M ratings: the time and the added memory, once it is open and after its first answer"""
    print_header("Model", "On disk", "Open", "After one answer")
    for name in ("factorized-similarity", "auto"):
        measure_cli(
            "train",
            "--ratings",
            generate_ratings(*DENSE),
            "--model",
            name,
            out=WORK_DIRECTORY / "large",
            objective="ranking",
        )
        size = sum(path.stat().st_size for path in (WORK_DIRECTORY / "large").rglob("*"))
        print_row(
            f"`{name}`",
            f"{size / 1e6:.0f} MB",
            *measure_command(sys.executable, "-c", OPEN_MODEL_SCRIPT, WORK_DIRECTORY / "large").output.splitlines(),
        )


def measure_serving() -> None:
    """`serve --workers 2` with `auto` on ml-1m/random, under two clients for 20 s and one model swap"""
    root = WORK_DIRECTORY / "nightly"
    for name in ("first", "second"):
        measure_cli("train", "--ratings", RATINGS, out=root / name / "run/model", objective="ranking")
    (root / "latest.json").write_text('{"name": "first"}')
    with subprocess.Popen(
        [*CLI, "serve", root, "--port", str(PORT), "--workers", "2"], stderr=subprocess.PIPE, text=True
    ) as server:
        next(line for line in server.stderr if "Serving on" in line)
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(_send_requests, 20) for _ in range(2)]
            time.sleep(8)
            (root / "latest.json").write_text('{"name": "second"}')
        server.terminate()
        swapped = "Now serving" in server.stderr.read()
    times, statuses = np.concatenate([client.result() for client in clients]).T
    print_header("Requests a second", "Median", "99th percentile", "Failed", "Swapped")
    print_row(
        f"{len(times) / 20:.0f}",
        *(f"{np.quantile(times, q) * 1000:.1f} ms" for q in (0.5, 0.99)),
        (statuses != 200).sum(),
        swapped,
    )


def _send_requests(seconds: float) -> list[tuple[float, int]]:
    connection, end, responses = http.client.HTTPConnection("127.0.0.1", PORT), time.perf_counter() + seconds, []
    while (started := time.perf_counter()) < end:
        connection.request("GET", f"/recommend?user={len(responses) % 6000 + 1}")
        json.load(response := connection.getresponse())
        responses.append((time.perf_counter() - started, response.status))
    return responses


PARTS = [measure_requests, measure_opening, measure_serving]
