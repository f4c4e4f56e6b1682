"""The spark-submit entry point for `recsys-spark explain`. Usage: spark-submit jobs/explain.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "explain")
main()
