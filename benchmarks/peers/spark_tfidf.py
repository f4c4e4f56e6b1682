"""From text to top-10 lists with Spark ML's Tokenizer, CountVectorizer and IDF, and a join on terms."""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.feature import IDF, CountVectorizer, Normalizer, Tokenizer
from pyspark.sql import Window
from pyspark.sql import functions as F

from benchmarks.peers.spark import start_session

ratings_path, items_path, output_path = sys.argv[1:]
spark = start_session()
ratings = spark.read.parquet(ratings_path)
items = spark.read.parquet(items_path).dropna().repartition(spark.sparkContext.defaultParallelism)
stages = [
    Tokenizer(inputCol="text", outputCol="words"),
    CountVectorizer(inputCol="words", outputCol="counts"),
    IDF(inputCol="counts", outputCol="weights"),
    Normalizer(inputCol="weights", outputCol="vector"),
]
vectors = Pipeline(stages=stages).fit(items).transform(items).select("item", F.unwrap_udt("vector").alias("v"))
terms = vectors.select("item", F.inline(F.arrays_zip("v.indices", "v.values"))).toDF("item", "term", "x").cache()
profiles = (
    ratings.repartition("user").join(F.broadcast(terms), "item").groupBy("user", "term").agg(F.sum("x").alias("p"))
)
scores = (
    profiles.join(F.broadcast(terms), "term")
    .groupBy("user", "item")
    .agg(F.sum(F.col("p") * F.col("x")).alias("score"))
    .join(F.broadcast(ratings), ["user", "item"], "anti")
)
rank = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("score"), "item"))
scores.withColumn("rank", rank).where("rank <= 10").write.parquet(output_path, mode="overwrite")
