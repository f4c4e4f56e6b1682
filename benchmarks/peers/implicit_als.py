"""implicit's ALS with rank 32 and 10 iterations, then the top 10 for all users."""

import sys

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

ratings_path, output_path = sys.argv[1:]
ratings = pd.read_parquet(ratings_path)
matrix = csr_matrix((ratings["rating"].astype("f4"), (ratings["user"], ratings["item"])))
with threadpool_limits(1, "blas"):  # as its docs advise
    model = AlternatingLeastSquares(factors=32, iterations=10, random_state=0)
    model.fit(matrix, show_progress=False)
users = np.arange(matrix.shape[0])
items, scores = model.recommend(users, matrix)
pd.DataFrame({"user": users.repeat(10), "item": items.ravel(), "score": scores.ravel()}).to_parquet(output_path)
