import numpy as np
import pytest

from recsys_spark.models.ensemble.ranker_selection import RankerComparison

USER_COUNT = 400


def create_differences(z):
    """Return per-user differences whose mean is about `z` standard errors."""
    return 0.01 * (np.resize([1.0, -1.0], USER_COUNT) + z / np.sqrt(USER_COUNT))


@pytest.mark.parametrize(
    ("ndcg_z", "likelihood_z", "member_z", "expected"),
    [
        (0, 0, -9, "linear"),
        (-1.5, 1.5, -9, "trees"),
        (-3, 3, -9, "linear"),
        (3, -3, -9, "trees"),
        (0, 0, 0.5, "linear"),
        (0, 0, 1.5, "ease"),
    ],
)
def test_paired_tests_select_the_ranker(ndcg_z, likelihood_z, member_z, expected):
    linear = np.linspace(0.1, 0.9, USER_COUNT)  # The variation between users cancels.
    ndcgs = {
        "linear": linear,
        "trees": linear + create_differences(ndcg_z),
        "ease": linear + create_differences(member_z),
    }
    log_likelihoods = {"linear": -linear, "trees": -linear + create_differences(likelihood_z)}
    assert RankerComparison("ease", ndcgs, log_likelihoods).select_winner() == expected
