"""Whole processes that are killed, that race, or that run out of disk."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def start_run(processes, environment, films, tmp_path):
    films[0].to_parquet(tmp_path / "ratings")

    def start_run(out, n):
        arguments = [
            "run",
            "--ratings",
            tmp_path / "ratings",
            "--model",
            "item-knn",
            "--n",
            n,
            "--overwrite",
            "--out",
            out,
        ]
        return processes.start_process(
            sys.executable, "-m", "recsys_spark", *arguments, env=environment, stdout=subprocess.PIPE
        )

    return start_run


def verify_result(out):
    """The length of the lists, which must be one and the same in all tables."""
    manifest = json.loads((out / "manifest.json").read_text())
    assert all((out / name).stat().st_size == size for name, size in manifest["files"].items())
    n = len(pd.read_parquet(out / "popular"))
    assert len(pd.read_parquet(out / "recommendations")) == 300 * n == manifest["tables"]["recommendations"]["rows"]
    return n


def test_a_killed_driver_leaves_a_complete_result_and_the_next_run_cleans_up(start_run, processes, tmp_path):
    out = tmp_path / "parent/out"
    assert start_run(out, 1).wait() == 0
    before = 1
    for n, trigger in enumerate(["Pack blocks", "Write recommendations", "Save model", None], 2):
        process = start_run(out, n)
        if trigger:
            next(line for line in process.stdout if trigger in line)
        else:  # the instant at which the result is moved in
            inode = out.stat().st_ino
            processes.wait_until(lambda inode=inode: out.stat().st_ino != inode, 120, interval=0)
        processes.kill_process(process)
        assert verify_result(out) in (before, n)
        before = verify_result(out)
    assert start_run(out, 9).wait() == 0
    assert verify_result(out) == 9 and list(out.parent.iterdir()) == [out]


def test_two_runs_to_one_target_never_mix(start_run, tmp_path):
    runs = {n: start_run(tmp_path / "out", n) for n in (2, 3)}
    winners = [n for n, process in runs.items() if process.wait() == 0]
    assert verify_result(tmp_path / "out") in winners
    assert all("Another run" in process.stdout.read() for n, process in runs.items() if n not in winners)


def test_a_bind_mount_in_a_read_only_parent_is_overwritten(start_run, tmp_path):
    source, parent = tmp_path / "source", tmp_path / "parent"
    source.mkdir()
    parent.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", parent], capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted here")
    try:
        (parent / "out").mkdir()
        subprocess.run(["mount", "--bind", source, parent / "out"], check=True)
        subprocess.run(["mount", "-o", "remount,ro", parent], check=True)
        assert [start_run(parent / "out", n).wait() for n in (1, 2)] == [0, 0]
    finally:
        subprocess.run(["umount", "--lazy", parent], check=True)
    assert verify_result(source) == 2
    assert list(source.glob(".*")) == []


def test_a_full_disk_loses_nothing(start_run, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    try:
        assert start_run(disk / "out", 1).wait() == 0
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 40_000))
        process = start_run(disk / "out", 200)
        assert "No space left on device" in process.communicate()[0].splitlines()[-1] and process.returncode == 1
        assert verify_result(disk / "out") == 1 and set(disk.iterdir()) == {disk / "out", disk / "filler"}
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch users")
def test_the_user_of_the_image_compiles_no_kernel():
    """As in the image, the installation belongs to root, and another user runs the script."""
    if subprocess.run(["test", "-x", sys.executable], user="nobody").returncode:
        pytest.skip("the user nobody cannot run this Python; create the environment from a system-wide one")
    with tempfile.TemporaryDirectory() as directory:
        shutil.chown(directory, "nobody")
        variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "NUMBA_CACHE_DIR": directory}
        subprocess.run(["docker/compile-kernels.sh"], user="nobody", env=variables, check=True)
        output = subprocess.check_output(
            ["recsys-spark", "demo"], user="nobody", env=variables | {"NUMBA_DEBUG_CACHE": "1"}, text=True
        )
    assert "data loaded from" in output
    assert "data saved to" not in output
