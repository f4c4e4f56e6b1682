"""A pytest plugin, or as a script the CLI, with a Spark Connect client that lacks what serverless compute lacks."""

from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame

from recsys_spark.cli.app import main

UNSUPPORTED_METHODS = {
    DataFrame: ["cache", "persist", "unpersist", "checkpoint", "localCheckpoint"],
    Catalog: ["cacheTable", "uncacheTable", "clearCache"],
    RuntimeConf: ["set", "unset"],
}


def reject_call(*arguments, **keywords):
    raise NotImplementedError("This call is not supported on serverless compute.")


def pytest_configure():
    for owner, names in UNSUPPORTED_METHODS.items():
        for name in names:
            setattr(owner, name, reject_call)


if __name__ == "__main__":
    pytest_configure()
    main()
