"""The spark-submit entry point for `recsys-spark predict`. Usage: spark-submit jobs/predict.py ARGS."""

import sys

from recsys_spark.cli.app import main

sys.argv.insert(1, "predict")
main()
