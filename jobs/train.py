"""The spark-submit entry point for `recsys-spark train`. Usage: spark-submit jobs/train.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "train")
main()
