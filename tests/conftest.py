import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.runtime import sessions
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.samples.films import films as sample_films

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def spark():
    if sessions.is_connect_selected():
        return sessions.start_connect_session()
    from recsys_spark.cli import session
    from recsys_spark.runtime import classic

    classic.MAX_DRIVER_FILES = 0  # Otherwise the small files of the tests would never reach Spark's readers.
    return session.start()


@pytest.fixture(params=["local", "spark"])
def runtime(request):
    if request.param == "local":
        return LocalRuntime()
    return sessions.create_spark_runtime(request.getfixturevalue("spark"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run all tests that use Spark in one process, which has the only JVM, and each other module in one process."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        uses_spark = "spark" in item.fixturenames or any(
            isinstance(value, str) and value.endswith("spark") for value in parameters
        )
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("jvm" if uses_spark else item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hide the session of earlier tests from a test without the fixture `spark`, so that test order has no effect."""
    with pytest.MonkeyPatch.context() as patch:
        if "spark" not in item.fixturenames:
            patch.setattr(sessions, "find_session", lambda source=None: None)
        return (yield)


@pytest.fixture(params=["memory", "spark"])
def engine(request):
    return (
        MemoryEngine(2)
        if request.param == "memory"
        else sessions.create_spark_runtime(request.getfixturevalue("spark")).engine
    )


@pytest.fixture(scope="session")
def films():
    """Generated ratings and items with known user clusters."""
    ratings, items = sample_films(users=300)
    noise = np.random.default_rng(0).normal(0, 0.2, (len(items), 6))
    return ratings, items.assign(vector=list(pd.get_dummies(items["genre"]).to_numpy() + noise))


@pytest.fixture(scope="session")
def real_data():
    if "RECSYS_DATA" not in os.environ:
        pytest.skip("RECSYS_DATA names no directory of real data")
    return Path(os.environ["RECSYS_DATA"])


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process, and returns its exit status and its output."""
    from recsys_spark.cli.app import main

    def run_command(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_request:
            status = exit_request.code
        output = capsys.readouterr()
        return status, output.out + output.err

    return run_command


@pytest.fixture(scope="session")
def environment():
    """For processes that find Spark, but not our package."""
    import pyspark

    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK", "PYTHON"))
    }
    scala = next(Path(pyspark.__path__[0], "jars").glob("scala-library-*")).name.split("-")[2][:4]
    return inherited | {"SPARK_HOME": pyspark.__path__[0], "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": scala}
