"""Commands that a person waits for."""

import sys
from statistics import median

from benchmarks.inputs import DATA, WORK_DIRECTORY
from benchmarks.measure import CLI, OUT, measure_cli, measure_command, print_header, print_row


def measure_one_user() -> None:
    """with `auto` trained on ml-1m/random and its text; the median of three"""
    model, user = WORK_DIRECTORY / "model", WORK_DIRECTORY / "user.csv"
    measure_cli(
        "train", "--ratings", DATA / "ml-1m/random/train.parquet", "--items", DATA / "ml-1m/items.parquet", out=model
    )
    user.write_text("user\n5\n")
    runs = {
        "`--help`": lambda: measure_command(*CLI, "--help"),
        "A refused setting": lambda: measure_command(*CLI, "run", "--set", "neighbours=5", status=2),
        "A bare PySpark session": lambda: measure_command(
            sys.executable, "-c", "import benchmarks.peers.spark as s; s.session()"
        ),
        "`explain`": lambda: measure_command(*CLI, "explain", model, "--user", 5),
        "`recommend` for one user": lambda: measure_cli("recommend", model, "--users", user, out=OUT),
    }
    print_header("Command", "Time")
    for name, run in runs.items():
        print_row(name, f"{median(run().seconds for _ in range(3)):.1f} s")


PARTS = [measure_one_user]
