"""The spark-submit entry point for `recsys-spark audience`. Usage: spark-submit jobs/audience.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "audience")
main()
