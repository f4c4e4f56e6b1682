"""The spark-submit entry point for `recsys-spark run`. Usage: spark-submit jobs/run.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "run")
main()
