"""Tests on the real components, all on loopback. Each file has a make target; `make test` leaves them out."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from recsys_spark.samples.films import films


class ProcessManager:
    """Starts processes, and ends them with all their children."""

    def __init__(self):
        self.started = []

    def start_process(self, *command, **options):
        self.started.append(
            psutil.Popen([str(word) for word in command], stderr=subprocess.STDOUT, text=True, **options)
        )
        return self.started[-1]

    def kill_process(self, process):
        with suppress(psutil.NoSuchProcess):
            for entry in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    entry.kill()
            if process in self.started:  # another's child stays a zombie for as long as its parent ignores it
                process.wait()

    @staticmethod
    def find_free_port():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    @staticmethod
    def is_listening(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    @staticmethod
    def wait_until(condition, seconds, interval=0.5):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(interval)
        return result


@pytest.fixture(scope="module")
def processes():
    processes = ProcessManager()
    yield processes
    for process in processes.started:
        processes.kill_process(process)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A directory with the Parquet files `ratings` and `sales`, which is online-retail where RECSYS_DATA has it."""
    directory = tmp_path_factory.mktemp("inputs")
    films(users=300)[0].to_parquet(directory / "ratings")
    real_sales = Path(os.environ.get("RECSYS_DATA", "none"), "online-retail/repeats/train.parquet")
    shutil.copy(real_sales if real_sales.exists() else directory / "ratings", directory / "sales")
    return directory
