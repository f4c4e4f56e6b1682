"""The spark-submit entry point for `recsys-spark evaluate`. Usage: spark-submit jobs/evaluate.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "evaluate")
main()
