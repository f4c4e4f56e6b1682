"""Launching the JVM of a local Spark session."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from recsys_spark.errors import InputError

JVM_OPTIONS = [
    *("-XX:+UseParallelGC", "-XX:+UseTransparentHugePages", "-XX:-DontCompileHugeMethods"),
    # The JIT compiler would otherwise optimize start-up code, which takes a core for much of a short job.
    *(
        "-XX:Tier4InvocationThreshold=150000",
        "-XX:Tier4MinInvocationThreshold=18000",
        "-XX:Tier4CompileThreshold=450000",
    ),
    *("-Darrow.enable_unsafe_memory_access=true", "-Darrow.enable_null_check_for_get=false"),
    f"-Dlog4j2.configurationFile={Path(__file__).with_name('quiet.properties').as_uri()}",
]


def launch_jvm(properties: dict[str, str]) -> None:
    """Start the JVM with the Spark `properties`. Its output is shown only in the `InputError` of a failed start."""
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ["SPARK_HOME"] = _find_spark_home()
    os.environ["PYSPARK_PYTHON"] = os.environ["PYSPARK_DRIVER_PYTHON"] = sys.executable
    conf = SparkConf(loadDefaults=False).setAll(list(properties.items()))
    conf.set("spark.driver.extraJavaOptions", " ".join(f'"{option}"' for option in JVM_OPTIONS))
    with tempfile.TemporaryFile() as output_file:
        try:
            gateway = launch_gateway(conf, {"stdout": output_file, "stderr": subprocess.STDOUT})
        except (RuntimeError, OSError) as error:
            output_file.seek(0)
            output = " ".join(output_file.read().decode(errors="replace").split())
            raise InputError(
                f"Spark did not start ({output or error}). It needs Java 17 or 21: install it, such as "
                "openjdk-17-jre-headless, and put it on PATH or set JAVA_HOME."
            ) from error
    SparkContext._ensure_initialized(gateway=gateway)
