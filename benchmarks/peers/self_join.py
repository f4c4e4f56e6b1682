"""Each user's 50 nearest neighbors by co-rated Pearson correlation, as a Spark SQL self-join with a broadcast side."""

import sys

from pyspark.sql import Window
from pyspark.sql import functions as F

from benchmarks.peers.spark import start_session

ratings_path, output_path = sys.argv[1:]
spark = start_session()
deviation = F.col("rating") - F.avg("rating").over(Window.partitionBy("user"))
centered = spark.read.parquet(ratings_path).select("user", "item", deviation.alias("x")).cache()
neighbor_ratings = centered.select(F.col("user").alias("neighbor"), "item", F.col("x").alias("y"))
x, y, count = F.col("x"), F.col("y"), F.count("*")
similarity = F.try_divide(F.sum(x * y), F.sqrt(F.sum(x * x) * F.sum(y * y))) * count / (count + 100)
pairs = (  # still partitioned by user, so neither the sums nor the window shuffle again
    centered.join(F.broadcast(neighbor_ratings), "item", "inner")
    .where("user != neighbor")
    .groupBy("user", "neighbor")
    .agg(similarity.alias("similarity"))
    .where("similarity > 0")
)
rank = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("similarity"), "neighbor"))
pairs.withColumn("rank", rank).where("rank <= 50").write.parquet(output_path, mode="overwrite")
