"""The Airflow 3 DAG of the nightly pipeline. It does not import recsys_spark. See docs/nightly.md.

Configured by the environment of Airflow's components:

    RECSYS_CONFIG        the TOML file with `ratings`, `out` and any settings
    RECSYS_PROPERTIES    a Spark properties file, such as conf/standalone.conf (optional)
    RECSYS_JOBS          the directory of nightly.py; by default the parent of this file's directory
    RECSYS_CONNECTION    the Spark connection; by default spark_default
    RECSYS_SCHEDULE      a cron expression, or none; by default 02:00 UTC
    RECSYS_RETRIES       the number of retries per step; by default 2
"""

import os
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Connection, chain, task
from airflow.timetables.trigger import CronTriggerTimetable

CONFIG_PATH = os.environ.get("RECSYS_CONFIG", "")
CONNECTION_ID = os.environ.get("RECSYS_CONNECTION", "spark_default")
JOBS_DIRECTORY = Path(os.environ.get("RECSYS_JOBS", Path(__file__).resolve().parents[1]))
SCHEDULE = os.environ.get("RECSYS_SCHEDULE", "0 2 * * *")
# A manual run may have no logical date.
UNTIL_TEMPLATE = "{{ (dag_run.logical_date or dag_run.run_after).isoformat() }}"
STEPS = ("check", "evaluate", "run", "similar", "publish")
PROPERTY_LINE = re.compile(r"(?m)^[ \t]*([^#\s=]+)[ \t=]+(.*?)\s*$")


def read_spark_properties() -> dict[str, str]:
    """Parse the file RECSYS_PROPERTIES. Passing it as --properties-file would replace the cluster's defaults."""
    path = os.environ.get("RECSYS_PROPERTIES")
    return dict(PROPERTY_LINE.findall(Path(path).read_text())) if path else {}


@task(task_id="configured", retries=0)
def validate_configuration() -> None:
    """Fail if the config file or the connection is missing. The Spark operator would silently default to YARN."""
    Connection.get(CONNECTION_ID)
    if not Path(CONFIG_PATH).is_file():
        raise FileNotFoundError(f"RECSYS_CONFIG must be the path of the config file, but is '{CONFIG_PATH}'")


def create_step_operator(step: str) -> SparkSubmitOperator:
    """Return the task that submits `step` of the command `nightly`."""
    return SparkSubmitOperator(
        task_id=step,
        name=f"recsys-spark {step}",
        conn_id=CONNECTION_ID,
        application=str(JOBS_DIRECTORY / "nightly.py"),
        application_args=[step, f"--config={CONFIG_PATH}", f"--until={UNTIL_TEMPLATE}", "--run-id={{ run_id }}"],
        conf=read_spark_properties(),
    )


with DAG(
    "recsys_nightly",
    # Under data intervals, a plain cron string would make the logical date a day earlier than the run.
    schedule=None if SCHEDULE == "none" else CronTriggerTimetable(SCHEDULE, timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": int(os.environ.get("RECSYS_RETRIES", "2")), "retry_delay": timedelta(minutes=5)},
    doc_md=__doc__,
) as dag:
    chain(validate_configuration(), *map(create_step_operator, STEPS))
