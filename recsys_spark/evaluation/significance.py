"""The best model, its margin, and the statistical significance of that margin."""

from collections.abc import Mapping

import numpy as np

from recsys_spark.evaluation.metrics import Z_95, MetricSums
from recsys_spark.kernels.block import Array

OVERALL = ("all", "all")


def build_verdict(sums: Mapping[str, MetricSums], test_user_count: int, fold_count: int = 1) -> str:
    """Compare the two best models by nDCG, or else by RMSE, with a paired test over users.

    `test_user_count` includes the users who cannot be scored, and is summed over the `fold_count` folds.
    """
    test_users = f"{test_user_count:,} test users" + (f" (summed over {fold_count} folds)" if fold_count > 1 else "")
    for metric, label, sign in (("ndcg", "nDCG", -1), ("rmse", "RMSE", 1)):
        values = {
            name: row[3]
            for name, model_sums in sums.items()
            for row in model_sums.iter_rows()
            if row[:3] == (*OVERALL, metric)
        }
        if not values:
            continue
        best_name, *other_names = sorted(values, key=lambda name: sign * values[name])
        best_scores = sums[best_name].get_user_scores(metric)
        sample_text = f"{len(best_scores):,} of {test_users}"
        text = f"{best_name} is best, with {label} {values[best_name]:.4f}"
        if not other_names:
            return f"{text} over {sample_text}; nothing was compared with it."
        second_name = other_names[0]
        differences = best_scores - sums[second_name].get_user_scores(metric)
        is_significant = len(differences) > 1 and abs(differences.mean()) > Z_95 * compute_standard_error(differences)
        margin_text = (
            f"{abs(values[best_name] / values[second_name] - 1):.1%} better than" if values[second_name] else "against"
        )
        significance_text = "is beyond chance" if is_significant else "could be chance"
        text += f": {margin_text} {second_name}, with {values[second_name]:.4f}."
        text += f" Over {sample_text}, the difference {significance_text}."
        if metric == "ndcg" and "buy-again" in sums and ("repeats", "repeat", metric) not in sums[best_name].values:
            text += " No relevant test item is a repeat, so this does not measure how well repeats are predicted."
        return text
    return f"No test user has a history and a relevant item (0 of {test_users}), so the models cannot be compared."


def compute_standard_error(values: Array) -> float:
    """Return the standard error of the mean of `values`. For a single value it is 1, the range of nDCG."""
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 1.0


def compute_ndcg_errors(sums: Mapping[str, MetricSums]) -> dict[str, dict[str, object]]:
    """Return, by model, the standard error of its nDCG and of its paired difference from each other model."""
    scores = {name: model_sums.get_user_scores("ndcg") for name, model_sums in sums.items()}
    return {
        name: {
            "mean": compute_standard_error(model_scores),
            "differences": {
                other_name: compute_standard_error(model_scores - scores[other_name])
                for other_name in scores
                if other_name != name
            },
        }
        for name, model_scores in scores.items()
    }
