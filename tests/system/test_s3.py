"""S3 against SeaweedFS: through S3A under spark-submit, and through pyarrow for `serve`."""

import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest
from pyarrow import fs

from recsys_spark import ItemKNN, open_model
from recsys_spark.remote_files import RemotePath, open_arrow_path
from tests.system import platforms

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
AWS_LIBRARIES = (
    "software.amazon.awssdk:bundle:2.35.4",
    "software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1",
)


@pytest.fixture(scope="module")
def s3_variables(processes, tmp_path_factory):
    """Start the store, create the bucket `shop`, and set the environment variables of its clients."""
    directory = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{service}.port{suffix}" for service in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = {name: processes.find_free_port() for name in names}
    variables = CREDENTIALS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={directory}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=50"]
    with pytest.MonkeyPatch.context() as patch, (directory / "log").open("w") as log:
        for name, value in variables.items():
            patch.setenv(name, value)
        processes.start_process(
            *command, *(f"-{name}={port}" for name, port in ports.items()), stdout=log, cwd=directory
        )
        processes.wait_until(lambda: processes.is_listening(ports["s3.port"]), 120)
        fs.S3FileSystem(endpoint_override=variables["AWS_ENDPOINT_URL"], allow_bucket_creation=True).create_dir("shop")
        yield variables


@pytest.fixture(scope="module")
def platform(processes, environment, s3_variables, inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads")
    hadoop_aws = f"org.apache.hadoop:hadoop-aws:{platforms.get_hadoop_version(environment['SPARK_HOME'])}"
    properties = {
        "spark.driver.extraClassPath": ":".join(map(str, platforms.fetch_jars(hadoop_aws, *AWS_LIBRARIES))),
        "spark.hadoop.fs.s3a.endpoint": s3_variables["AWS_ENDPOINT_URL"],
        "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.aws.credentials.provider": "software.amazon.awssdk.auth.credentials."
        "EnvironmentVariableCredentialsProvider",
        "spark.pyspark.python": sys.executable,
        "spark.ui.enabled": "false",
    }
    flags = [word for name, value in properties.items() for word in ("--conf", f"{name}={value}")]
    for name in ("ratings", "sales"):
        open_arrow_path(f"s3://shop/{name}").write((inputs / name).read_bytes())

    def start_job(job, *arguments):
        command = ["jobs/submit", "conf/local.conf", *flags, f"jobs/{job}.py", *arguments]
        return processes.start_process(*command, env=environment | s3_variables, stdout=subprocess.PIPE)

    def download_path(uri):
        source = open_arrow_path(uri)
        target = open_arrow_path(directory / uuid.uuid4().hex)
        if not source.is_directory():
            target.write(source.read())
        for name, _ in source.walk() if source.is_directory() else ():
            (target / name).write((source / name).read())
        return target.local_path

    def list_names(uri):
        """SeaweedFS keeps empty directories for a while, and S3 does not."""
        return sorted({name.partition("/")[0] for name, _ in open_arrow_path(uri).walk()})

    return platforms.Platform("s3a://shop", start_job, download_path, processes.kill_process, list_names)


def test_default_model_gives_the_lists_of_a_local_run(platform, inputs):
    platforms.check_default_model(platform, inputs)


def test_a_killed_driver_leaves_the_previous_result(platform, processes):
    platforms.check_overwrite_and_killed_driver(platform, processes.wait_until)


def test_serve_follows_the_published_run(platform, processes):
    platforms.run_nightly_steps(platform, "2026-03-01")
    port = processes.find_free_port()
    processes.start_process(
        Path(sys.executable).with_name("recsys-spark"), "serve", "s3://shop/nightly", "--port", port
    )
    processes.wait_until(lambda: processes.is_listening(port), 120)

    def get_items():
        response = httpx.post(f"http://127.0.0.1:{port}/recommend", json={"user": 1}, timeout=60)
        return [entry["item"] for entry in response.raise_for_status().json()]

    first_item = get_items()[0]
    open_arrow_path("s3://shop/exclude.csv").write(f"item\n{first_item}\n".encode())
    platforms.run_nightly_steps(platform, "2026-03-02", "--exclude", "s3a://shop/exclude.csv")
    processes.wait_until(lambda: first_item not in get_items(), 60)


def test_publishing_through_pyarrow_downloads_no_blocks(s3_variables, films, monkeypatch):
    model = ItemKNN().fit_local(films[0])
    opened_names = []
    open_file = RemotePath.open_file
    monkeypatch.setattr(RemotePath, "open_file", lambda path: opened_names.append(path.name) or open_file(path))
    model.save("s3://shop/saved 100%/model")
    model.save("s3://shop/saved 100%/model", overwrite=True)
    assert "manifest.json" in opened_names
    assert not [name for name in opened_names if name.startswith("part-")]
    assert open_model("s3://shop/saved 100%/model").recommend(1) == model.recommend(1)
