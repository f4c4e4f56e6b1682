"""The steps of the image, without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_image_steps_give_a_working_command_outside_the_checkout(tmp_path):
    context = tmp_path / "context"
    for line in Path("docker/Dockerfile").read_text().splitlines():
        for source in map(Path, line.split()[1:-1] if line.startswith("COPY") else []):
            (context / source).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, context / source)
    subprocess.run(
        ["docker/install.sh", tmp_path / "venv"], cwd=context, env=os.environ | {"PYTHON": sys.executable}, check=True
    )
    shutil.rmtree(context)
    command = tmp_path / "venv/bin/recsys-spark"
    assert "A visitor who has just looked at" in subprocess.check_output(
        [command, "demo", "--model", "popular", "--out", "run"], cwd=tmp_path, text=True
    )
    job = re.search(r"local:///usr/local/(\S+)", Path("conf/kubernetes.conf").read_text())[1]
    assert (tmp_path / "venv" / job).is_file()
    subprocess.run([command, "report", "run/model", "--out", "page"], cwd=tmp_path, check=True)
    assert "Model: popular" in (tmp_path / "page/report.html").read_text()


def test_the_compose_file_is_valid_and_opens_ports_only_on_loopback():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    services = json.loads(
        subprocess.check_output([*compose, "-f", "docker/compose.yaml", "config", "--format", "json"])
    )["services"]
    assert set(services) == {"master", "worker", "airflow"}
    assert {port["host_ip"] for start_service in services.values() for port in start_service.get("ports", [])} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize(("extras", "requirement"), [("", "'.'"), ("encoder,tune", "'.[encoder,tune]'")])
def test_make_dist_installs_the_given_extras(extras, requirement):
    commands = subprocess.check_output(["make", "--dry-run", "dist", f"EXTRAS={extras}"], text=True)
    assert re.search(r"build/environment/bin/pip install .* (\S+)\n", commands)[1] == requirement
