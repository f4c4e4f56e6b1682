"""The spark-submit entry point for `recsys-spark tune`. Usage: spark-submit jobs/tune.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "tune")
main()
