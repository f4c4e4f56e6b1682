"""The DAG under a real scheduler. AIRFLOW_VENV names Airflow's own environment."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import tomli_w

from recsys_spark.samples.shop import EVENTS, generate_shop


def test_a_scheduled_run_is_dated_at_its_start_and_keeps_the_clusters_defaults(environment, tmp_path):
    script = """
import pendulum, runpy
dag = runpy.run_path("jobs/dags/recsys_nightly.py")["dag"]
now, step = pendulum.datetime(2026, 3, 2, 2), dag.get_task("run")
print(dag.timetable.infer_manual_data_interval(run_after=now).start, step.conf["spark.master"], step.properties_file)
"""
    env = environment | {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS": "true",
        "RECSYS_PROPERTIES": "conf/local.conf",
    }
    output = subprocess.check_output([Path(os.environ["AIRFLOW_VENV"], "bin/python"), "-c", script], env=env, text=True)
    assert "2026-03-02 02:00:00+00:00 local[*] None" in output


def test_a_manual_run_without_a_logical_date_publishes(processes, environment, tmp_path):
    log = generate_shop(users=400).log
    log["timestamp"] += pd.Timestamp.now("UTC").tz_localize(None) - log["timestamp"].max() - pd.Timedelta(hours=1)
    log.to_csv(tmp_path / "log.csv", index=False)
    config = {"ratings": str(tmp_path / "log.csv"), "out": str(tmp_path / "out"), "model": "user-knn", "events": EVENTS}
    (tmp_path / "nightly.toml").write_text(tomli_w.dumps(config))
    scripts, port = Path(os.environ["AIRFLOW_VENV"], "bin").resolve(), processes.find_free_port()
    env = environment | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(scripts), os.environ["PATH"]]),
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(Path("jobs/dags").resolve()),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "1",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW__API_AUTH__JWT_SECRET": os.urandom(64).hex(),
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "RECSYS_CONFIG": str(tmp_path / "nightly.toml"),
        "RECSYS_PROPERTIES": str(Path("conf/local.conf").resolve()),
        "RECSYS_SCHEDULE": "none",
        "RECSYS_RETRIES": "0",
    }
    for command in (["db", "migrate"], ["dags", "reserialize"], ["dags", "trigger", "recsys_nightly"]):
        subprocess.run([scripts / "airflow", *command], env=env, check=True)

    def start_service(*command):
        with (tmp_path / f"{command[0]}.log").open("w") as output:
            processes.start_process(scripts / "airflow", *command, env=env, stdout=output)

    start_service("api-server", "--host", "127.0.0.1", "--port", port, "--workers", 1)
    processes.wait_until(lambda: processes.is_listening(port), 180)
    start_service("scheduler", "--skip-serve-logs")

    def get_final_state():
        with closing(sqlite3.connect(tmp_path / "airflow/airflow.db", timeout=60)) as database:
            return database.execute(
                "SELECT state, logical_date FROM dag_run WHERE state IN ('success', 'failed')"
            ).fetchone()

    state = processes.wait_until(get_final_state, 900, interval=3)
    assert state == ("success", None), "\n".join(path.read_text()[-3000:] for path in tmp_path.rglob("attempt=*.log"))
    latest = json.loads((tmp_path / "out/latest.json").read_text())
    assert latest["rows"] == len(log) and len(pd.read_parquet(latest["recommendations"].removeprefix("file:"))) == 4000
