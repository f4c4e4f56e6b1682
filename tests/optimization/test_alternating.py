import numpy as np
import pytest
from numpy.testing import assert_allclose

from recsys_spark import FactorizedSimilarity, SettingError
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.block import Block
from recsys_spark.optimization.alternating import MEAN_CONFIDENCE, Confidences, UserSolver, train_alternating

USER_COUNT, ITEM_COUNT, FACTOR_COUNT, PENALTY = 30, 150, 4, 0.7


def generate_problem(seed):
    """Return the examples in three blocks, and their dense weights 1 + c and targets."""
    random = np.random.default_rng(seed)
    densities = np.linspace(0, 0.9, USER_COUNT)[:, None]  # from an empty row to rows of several tiles
    values = random.uniform(-0.5, 3, (USER_COUNT, ITEM_COUNT)) * (random.random((USER_COUNT, ITEM_COUNT)) < densities)
    block = Block.from_dense(np.arange(USER_COUNT), values.astype(np.float32), np.arange(ITEM_COUNT, dtype=np.int32))
    block = block.filter_entries(block.entry_values["value"] != 0)
    blocks = MemoryEngine().scatter_block(block, Layout((0, 7, 20, USER_COUNT), 1))
    item_counts = np.count_nonzero(values, axis=0)
    confidences = np.abs(values) * item_counts**-0.3
    confidences *= MEAN_CONFIDENCE / confidences.mean()
    return blocks.map(Confidences.from_weights(blocks, item_counts)), 1 + confidences, np.sqrt(values.clip(0))


def solve_dense(weights, targets, factors):
    """Solve each row's normal equations."""
    return np.array(
        [
            np.linalg.solve(
                factors.T * row_weights @ factors + PENALTY * row_weights.mean() * np.eye(FACTOR_COUNT),
                factors.T @ (row_weights * row_targets),
            )
            for row_weights, row_targets in zip(weights, targets, strict=True)
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_fold_in_solves_the_normal_equations(seed):
    examples, weights, targets = generate_problem(seed)
    orthonormal = np.linalg.qr(np.random.default_rng(seed).normal(size=(ITEM_COUNT, FACTOR_COUNT)))[0]
    item_factors = (orthonormal * [1, 2, 3, 4]).astype(np.float32)
    solution = UserSolver.from_item_factors(item_factors, PENALTY).solve_rows(examples.collect())
    assert_allclose(solution, solve_dense(weights, targets, item_factors), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_training_converges_to_a_stationary_point(seed, monkeypatch):
    examples, weights, targets = generate_problem(seed)
    start = np.random.default_rng(seed).normal(0, 0.1, (ITEM_COUNT, FACTOR_COUNT)).astype(np.float32)
    facts = {}
    monkeypatch.setattr("recsys_spark.run_log.record_fact", lambda section, name, values: facts.update(values))
    profiles, item_factors = train_alternating("test", examples, start, PENALTY, 150)
    user_factors = profiles.collect().row_values["p"]
    assert_allclose(user_factors, solve_dense(weights, targets, item_factors), atol=1e-3)
    assert_allclose(item_factors, solve_dense(weights.T, targets.T, user_factors), atol=5e-3)
    expected_loss = (weights * np.square(user_factors @ item_factors.T - targets)).sum() / np.count_nonzero(weights > 1)
    assert facts["final_loss"][-1] == pytest.approx(expected_loss, rel=1e-3)


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({}, ("als", 6)),
        ({"steps": 2, "penalty": 5}, ("als", 2)),
        ({"learning_rate": 0.1}, ("adam", 60)),
        ({"normalizer": "absolute", "steps": 2}, ("adam", 2)),
        ({"optimizer": "sign", "steps": 2}, ("sign", 2)),
    ],
    ids=str,
)
def test_settings_select_the_optimizer(films, settings, expected):
    model = FactorizedSimilarity(objective="ranking", factors=4, **settings).fit_local(films[0]).bundle.primary_model
    assert (model.settings.optimizer, model.settings.steps) == expected


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"objective": "rating"}, "only for ranking"),
        ({"objective": "ranking", "batch_fraction": 0.5}, "batch_fraction has no effect"),
    ],
)
def test_als_refuses_settings_that_it_cannot_apply(films, settings, message):
    with pytest.raises(SettingError, match=message):
        FactorizedSimilarity(optimizer="als", **settings).fit_local(films[0])
