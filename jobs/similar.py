"""The spark-submit entry point for `recsys-spark similar`. Usage: spark-submit jobs/similar.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "similar")
main()
