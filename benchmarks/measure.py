"""Timing whole processes, and watching their memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.inputs import WORK_DIRECTORY

ROOT = Path(__file__).parents[1]
OUT = WORK_DIRECTORY / "out"
CLI = (sys.executable, "-m", "recsys_spark")


@dataclass
class Cost:
    seconds: float = 0.0
    peak: float = 0.0  # GB in all processes; a page that several share counts once
    driver: float = 0.0  # GB in the first Python process
    worker: float = 0.0  # GB in the largest other Python process
    jobs: int = 0  # of Spark
    output: str = ""

    @property
    def cells(self) -> list[str]:
        return [f"{self.seconds:.1f} s", f"{self.peak:.1f} GB"]


@contextmanager
def monitor_process(process: psutil.Process) -> Iterator[Cost]:
    """The time of the block, and the memory of a process with its children meanwhile."""
    cost, started, done = Cost(), time.perf_counter(), threading.Event()

    def sample_memory() -> None:
        while True:
            with suppress(psutil.Error):
                processes = sorted((process, *process.children(recursive=True)), key=psutil.Process.create_time)
                sizes = {member: member.memory_full_info().pss / 1e9 for member in processes}
                python_sizes = [size for member, size in sizes.items() if "python" in member.name()]
                cost.peak = max(cost.peak, sum(sizes.values()))
                cost.driver, cost.worker = max([cost.driver, *python_sizes[:1]]), max([cost.worker, *python_sizes[1:]])
            if done.wait(1):
                return

    threading.Thread(target=sample_memory, daemon=True).start()
    yield cost
    cost.seconds = time.perf_counter() - started
    done.set()


def measure_command(*command: Any, status: int = 0) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([str(argument) for argument in command], stdout=log, stderr=log)
        with monitor_process(psutil.Process(process.pid)) as cost:
            process.wait()
        log.seek(0)
        cost.output = log.read()
    if process.returncode != status:
        sys.exit(f"{command} failed:\n{cost.output[-3000:]}")
    cost.jobs = sum(map(int, re.findall(r"(\d+) Spark jobs", cost.output)))
    return cost


def measure_cli(*arguments: Any, out: Path = OUT, before: Sequence[Any] = (), **settings: Any) -> Cost:
    return measure_command(*before, *CLI, *arguments, *_format_flags(settings, out))


def measure_submit(command: str, *arguments: Any, **settings: Any) -> Cost:
    return measure_command(*build_submit_command(command), *arguments, *_format_flags(settings, OUT))


def build_submit_command(command: str) -> list[Any]:
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return [ROOT / "jobs/submit", ROOT / "conf/local.conf", ROOT / f"jobs/{command}.py"]


def _format_flags(settings: dict[str, Any], out: Path) -> list[Any]:
    return [*(f"--set={key}={value}" for key, value in settings.items()), "--out", out, "--overwrite"]


def measure_peer(name: str, *arguments: Any) -> Cost:
    return measure_command(sys.executable, "-m", f"benchmarks.peers.{name}", *arguments, WORK_DIRECTORY / f"{name}.out")


def read_manifest(out: Path = OUT) -> dict[str, Any]:
    return json.loads((out / "manifest.json").read_text())


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
