"""Numba and NumPy on plain arrays. Nothing here imports Spark."""
