"""The spark-submit entry point for `recsys-spark recommend`. Usage: spark-submit jobs/recommend.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "recommend")
main()
