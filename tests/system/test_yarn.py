"""Hadoop's minicluster of HDFS and YARN. Its containers get the package only from `make dist`."""

import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.system import platforms

ARCHIVE_URI = "hdfs:///environment.tar.gz"  # A node unpacks a public archive once, for all jobs.
MINICLUSTER_LIBRARIES = (
    "org.bouncycastle:bcprov-jdk18on:1.82",
    "org.bouncycastle:bcpkix-jdk18on:1.82",
    "org.bouncycastle:bcutil-jdk18on:1.82",
    "org.mockito:mockito-core:4.11.0",
    "org.junit.jupiter:junit-jupiter-api:5.13.3",
    "org.junit.platform:junit-platform-commons:1.13.3",
    "org.opentest4j:opentest4j:1.3.0",
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("hadoop")


@pytest.fixture(scope="module")
def cluster(processes, environment, directory):
    version = platforms.get_hadoop_version(environment["SPARK_HOME"])
    jars = platforms.fetch_jars(f"org.apache.hadoop:hadoop-client-minicluster:{version}", *MINICLUSTER_LIBRARIES)
    class_path = ":".join([*map(str, jars), f"{environment['SPARK_HOME']}/jars/*"])
    source = Path(__file__).with_name("MiniCluster.java")
    command = ["java", "--add-opens=java.base/java.lang=ALL-UNNAMED", "-cp", class_path, source, directory]
    variables = {"JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])}
    with (directory / "log").open("w") as log:
        process = processes.start_process(*command, stdout=log, cwd=directory, env=environment | variables)
    processes.wait_until(lambda: (directory / "core-site.xml").exists() or process.poll() is not None, 180)
    assert process.poll() is None, (directory / "log").read_text()[-4000:]
    shutil.copy(directory / "core-site.xml", directory / "yarn-site.xml")  # YARN's defaults override core-site.xml.
    return process


@pytest.fixture(scope="module", params=["client", "cluster"])
def platform(request, processes, environment, cluster, directory, inputs):
    variables = environment | {"HADOOP_CONF_DIR": str(directory)}
    is_client_mode = request.param == "client"
    root = f"hdfs:///{request.param}"
    properties = {
        "spark.archives": f"{ARCHIVE_URI}#environment",
        "spark.executor.instances": 2,
        "spark.executor.cores": 1,
        "spark.executor.memory": "1g",
        "spark.executor.memoryOverhead": "2g",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.yarn.jars": f"local:{environment['SPARK_HOME']}/jars/*",  # A real cluster has Spark on each node too.
        "spark.yarn.appMasterEnv.SPARK_LOCAL_IP": "127.0.0.1",
        "spark.executorEnv.SPARK_LOCAL_IP": "127.0.0.1",
    }
    if is_client_mode:
        properties["spark.pyspark.driver.python"] = sys.executable
    flags = [word for name, value in properties.items() for word in ("--conf", f"{name}={value}")]

    def run_shell(*arguments):
        command = ["java", "-cp", f"{directory}:{environment['SPARK_HOME']}/jars/*", "org.apache.hadoop.fs.FsShell"]
        return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, check=True).stdout

    def start_job(job, *arguments):
        conf = "conf/yarn.conf" if is_client_mode else "conf/yarn-cluster.conf"
        return processes.start_process(
            "jobs/submit", conf, *flags, f"jobs/{job}.py", *arguments, env=variables, stdout=subprocess.PIPE
        )

    def download_path(uri):
        target = directory / uuid.uuid4().hex
        run_shell("-get", uri, target)
        return target

    def kill_driver(process):
        if is_client_mode:
            return processes.kill_process(process)
        master_class = "org.apache.spark.deploy.yarn.ApplicationMaster"
        processes.kill_process(
            next(child for child in cluster.children(recursive=True) if master_class in child.cmdline())
        )
        process.communicate()
        assert process.returncode != 0

    def list_names(uri):
        return [line.rpartition("/")[2] for line in run_shell("-ls", "-C", uri).splitlines()]

    if "environment.tar.gz" not in list_names("/"):
        run_shell("-put", "dist/environment.tar.gz", ARCHIVE_URI)
    run_shell("-mkdir", root)
    run_shell("-put", inputs / "ratings", inputs / "sales", root)
    return platforms.Platform(root, start_job, download_path, kill_driver, list_names)


def test_default_model_gives_the_lists_of_a_local_run(platform, inputs):
    platforms.check_default_model(platform, inputs)


def test_a_killed_driver_leaves_the_previous_result(platform, processes):
    platforms.check_overwrite_and_killed_driver(platform, processes.wait_until)


def test_nightly_steps_publish_a_run(platform):
    platforms.run_nightly_steps(platform, "2026-03-01")
