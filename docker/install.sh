#!/bin/sh
# install.sh DIRECTORY: a virtual environment with the package and its Spark. Run from the root of the project.
set -eu
"${PYTHON:-python3}" -m venv "$1"
"$1/bin/pip" install --quiet --constraint constraints.txt '.[tune,report,serve]'
"$1/bin/recsys-spark" models
