"""A standalone Spark cluster whose workers have separate network namespaces, and thus act as separate hosts.

It needs root on Linux. The addresses exist only on a bridge inside this machine.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks.inputs import WORK_DIRECTORY

BRIDGE = "recsys0"
DRIVER_ADDRESS = "10.213.0.1"
MASTER_URL = f"spark://{DRIVER_ADDRESS}:7077"
WORKER_ADDRESSES = {"recsys1": "10.213.0.2", "recsys2": "10.213.0.3"}  # by the name of the namespace and its interface


@contextmanager
def start_cluster(spark_home: Path) -> Iterator[None]:
    """Run a master, and a worker with one core in each namespace. Remove all of it on exit."""
    with ExitStack() as cleanup:

        def start_daemon(prefix: list[str], address: str, class_name: str, *arguments: object) -> None:
            command = [*prefix, spark_home / "bin/spark-class", f"org.apache.spark.deploy.{class_name}", *arguments]
            environment = os.environ | {"SPARK_LOCAL_IP": address, "SPARK_LOCAL_HOSTNAME": address}
            process = subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL)
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)

        _run_ip(f"link add {BRIDGE} type bridge")
        cleanup.callback(_run_ip, f"link delete {BRIDGE}")
        _run_ip(f"address add {DRIVER_ADDRESS}/24 dev {BRIDGE}", f"link set {BRIDGE} up")
        start_daemon([], DRIVER_ADDRESS, "master.Master", "--host", DRIVER_ADDRESS)
        for name, address in WORKER_ADDRESSES.items():
            _run_ip(f"netns add {name}")
            cleanup.callback(_run_ip, f"netns delete {name}")
            _run_ip(f"link add {name} type veth peer name eth0 netns {name}", f"link set {name} master {BRIDGE} up")
            cleanup.callback(_run_ip, f"link delete {name}")  # Deleting its namespace removes it only later.
            _run_ip(
                *(
                    f"-n {name} {step}"
                    for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
                )
            )
            options = ("--cores", 1, "--memory", "2g", "--work-dir", WORK_DIRECTORY / name)
            start_daemon(["ip", "netns", "exec", name], address, "worker.Worker", *options, MASTER_URL)
        yield


def count_sent_bytes() -> int:
    """Return the bytes that the driver and the workers have sent to each other."""
    counters = psutil.net_io_counters(pernic=True)
    return counters[BRIDGE].bytes_sent + sum(counters[name].bytes_recv for name in WORKER_ADDRESSES)


def _run_ip(*commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)
