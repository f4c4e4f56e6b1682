"""The spark-submit entry point for `recsys-spark report`. Usage: spark-submit jobs/report.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "report")
main()
