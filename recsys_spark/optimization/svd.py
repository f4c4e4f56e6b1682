"""Randomized truncated SVD by subspace iteration, with one distributed sum per iteration."""

from collections.abc import Callable

import numpy as np

from recsys_spark.kernels.block import Array


def compute_randomized_svd(
    multiply_by_gram: Callable[[Array], Array],
    column_count: int,
    component_count: int,
    seed: int,
    iteration_count: int = 4,
) -> tuple[Array, Array]:
    """Return the top `component_count` singular values and right singular vectors of a matrix A.

    `multiply_by_gram(X)` returns AᵀAX.
    """
    from scipy.linalg import lu, qr  # unlike NumPy's, they stay in float32

    image = (
        np.random.default_rng(seed % 2**64).random((column_count, min(component_count, column_count)), np.float32) - 0.5
    )
    for _ in range(iteration_count - 1):  # LU keeps the columns linearly independent, faster than QR.
        image = multiply_by_gram(lu(image, permute_l=True, check_finite=False)[0])
    basis = qr(image.astype(np.float32, copy=False), mode="economic", check_finite=False)[0]
    image = multiply_by_gram(basis)
    eigenvalues, eigenvectors = np.linalg.eigh((basis.T @ image).astype(float))
    right_vectors = basis @ eigenvectors[:, ::-1].astype(np.float32)
    # A direction's sign is arbitrary; fixing it keeps rounding from flipping it.
    signs = np.where((right_vectors * right_vectors * right_vectors).sum(0) < 0, -1, 1)
    return np.sqrt(np.maximum(eigenvalues[::-1], 0)), right_vectors * signs.astype(np.float32)
