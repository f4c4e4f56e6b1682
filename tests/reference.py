"""The neighborhood formulas on dense matrices, with NaN for "not rated". Slow, and shares no code with the product."""

import numpy as np


def compute_weights(ratings):
    return (0.2 + 0.8 * (ratings - np.nanmin(ratings)) / (np.nanmax(ratings) - np.nanmin(ratings))) ** 2


def compute_baseline(ratings):
    rated, mean = ~np.isnan(ratings), np.nanmean(ratings)
    user = np.zeros((len(ratings), 1))
    for _ in range(4):
        item = np.nansum(ratings - mean - user, 0, keepdims=True) / (rated.sum(0, keepdims=True) + 5)
        user = np.nansum(ratings - mean - item, 1, keepdims=True) / (rated.sum(1, keepdims=True) + 5)
    return mean + user + item


def compute_similarities(ratings, baseline, kind, shrinkage=0, min_overlap=1):
    """Return the similarities between the rows of `ratings`, with NaN where one is undefined."""
    vectors = {
        "cosine": ratings,
        "pearson": ratings - np.nanmean(ratings, 1, keepdims=True),
        "adjusted-cosine": ratings - np.nanmean(ratings, 0, keepdims=True),
        "residual": ratings - baseline,
        "full-cosine": compute_weights(ratings),
    }[kind]
    result = np.full((len(ratings), len(ratings)), np.nan)
    for u, v in np.ndindex(result.shape):
        is_corated = ~np.isnan(vectors[u]) & ~np.isnan(vectors[v])
        left, right = (
            (vectors[u], vectors[v]) if kind == "full-cosine" else (vectors[u, is_corated], vectors[v, is_corated])
        )
        norm = np.sqrt(np.nansum(left**2) * np.nansum(right**2))
        if u != v and is_corated.sum() >= min_overlap and norm > 0:
            result[u, v] = (
                vectors[u, is_corated]
                @ vectors[v, is_corated]
                / norm
                * is_corated.sum()
                / (is_corated.sum() + shrinkage)
            )
    return result


def select_neighbors(similarities, k, above=0.0):
    neighbors = np.full_like(similarities, np.nan)
    for u, row in enumerate(similarities):
        indices = [v for v in np.argsort(-row, kind="stable") if row[v] > above][:k]
        neighbors[u, indices] = row[indices]
    return neighbors


def predict_ratings(ratings, baseline, similarities, aggregation, damping=0.0):
    """Return predictions from the neighbor `similarities` of each row, with NaN where no neighbor rated the column."""
    means = np.nanmean(ratings, 1)
    result = np.full_like(ratings, np.nan)
    for u, i in np.ndindex(ratings.shape):
        v = ~np.isnan(similarities[u]) & ~np.isnan(ratings[:, i])
        if v.any():
            weight_sum = np.abs(similarities[u, v]).sum()
            result[u, i] = {
                "mean": ratings[v, i].mean(),
                "weighted": similarities[u, v] @ ratings[v, i] / weight_sum,
                "centered": means[u] + similarities[u, v] @ (ratings[v, i] - means[v]) / weight_sum,
                "baseline": baseline[u, i]
                + similarities[u, v] @ (ratings[v, i] - baseline[v, i]) / (weight_sum + damping),
            }[aggregation]
    return np.clip(result, np.nanmin(ratings), np.nanmax(ratings))
