"""MLlib's ALS with rank 32 and 10 iterations, then the top 10 for all users."""

import sys

from pyspark.ml.recommendation import ALS

from benchmarks.peers.spark import start_session

ratings_path, output_path = sys.argv[1:]
ratings = start_session().read.parquet(ratings_path)
model = ALS(rank=32, maxIter=10, regParam=0.06, seed=0, numUserBlocks=4, numItemBlocks=4).fit(ratings)
model.recommendForAllUsers(10).write.parquet(output_path, mode="overwrite")
