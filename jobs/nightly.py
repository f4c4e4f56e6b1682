"""The spark-submit entry point for `recsys-spark nightly`. Usage: spark-submit jobs/nightly.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "nightly")
main()
