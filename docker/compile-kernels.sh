#!/bin/sh
# Compiles the default model's kernels into NUMBA_CACHE_DIR, for implicit feedback and for ratings.
set -eu
recsys-spark demo >/dev/null
recsys-spark demo --films >/dev/null
