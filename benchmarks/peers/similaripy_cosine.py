"""Each user's 50 nearest by plain cosine with similaripy, from Parquet to Parquet."""

import sys

import pandas as pd
import similaripy
from scipy.sparse import csr_matrix

ratings_path, output_path = sys.argv[1:]
ratings = pd.read_parquet(ratings_path)
(rows, users), (cols, _) = ratings["user"].factorize(), ratings["item"].factorize()
matrix = csr_matrix((ratings["rating"].astype("float32"), (rows, cols)))
results = similaripy.cosine(matrix, k=50, verbose=False).tocoo()
pd.DataFrame({"user": users[results.row], "neighbor": users[results.col], "similarity": results.data}).to_parquet(
    output_path
)
