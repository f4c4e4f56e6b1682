"""Every similarity and aggregation against dense NumPy, on one block and on many."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import InputError, UserKNN
from tests import reference
from tests.helpers import (
    create_estimator,
    generate_sparse_matrix,
    make_all_pairs,
    select_best_columns,
    to_lists_by_user,
    to_ratings,
    to_sorted_pandas,
)

RATINGS = np.clip(3 + generate_sparse_matrix(5, 16, 14, 0.6), 1, 5).astype(np.float32).astype(float)
BASELINE = reference.compute_baseline(RATINGS)
SIMILARITIES = ["cosine", "pearson", "adjusted-cosine", "residual", "full-cosine"]
AGGREGATIONS = ["mean", "weighted", "centered", "baseline", "baseline"]
OVERLAP_SETTINGS = {"shrinkage": 3, "min_overlap": 2}


@pytest.mark.parametrize("memory_budget", ["1GB", "6KB"], ids=["one block", "many blocks"])
@pytest.mark.parametrize(("similarity", "aggregation"), list(zip(SIMILARITIES, AGGREGATIONS, strict=True)))
@pytest.mark.parametrize("side", ["user", "item"])
def test_knn_matches_dense_reference(side, similarity, aggregation, memory_budget):
    settings = {
        "neighbors": 9,
        "min_similarity": -0.3,
        "damping": 0.2,
        "memory_budget": memory_budget,
        **OVERLAP_SETTINGS,
    }
    model = create_estimator(f"{side}-knn", similarity=similarity, aggregation=aggregation, **settings)
    model = model.fit_local(to_ratings(RATINGS)).batch
    assert (len(model.bundle.data.histories.layout) > 2) == (memory_budget == "6KB")

    orient = np.asarray if side == "user" else np.transpose
    expected_similarities = reference.select_neighbors(
        reference.compute_similarities(orient(RATINGS), orient(BASELINE), similarity, **OVERLAP_SETTINGS), 9, -0.3
    )
    similar = to_sorted_pandas(model.similar(f"{side}s", 9))
    actual_similarities = np.full_like(expected_similarities, np.nan)
    actual_similarities[similar[side], similar["neighbor"]] = similar["similarity"]
    assert_allclose(actual_similarities, expected_similarities, atol=1e-5)

    expected = orient(
        reference.predict_ratings(orient(RATINGS), orient(BASELINE), expected_similarities, aggregation, 0.2)
    )
    predicted = to_sorted_pandas(model.predict(make_all_pairs(range(16), range(14))))
    fallback = np.clip(BASELINE, np.nanmin(RATINGS), np.nanmax(RATINGS))
    assert_allclose(predicted["prediction"], np.where(np.isnan(expected), fallback, expected).ravel(), atol=1e-4)
    assert (predicted["source"] == "fallback").tolist() == np.isnan(expected).ravel().tolist()

    scores = orient(np.nan_to_num(expected_similarities) @ np.nan_to_num(orient(reference.compute_weights(RATINGS))))
    scores = np.where(np.isnan(RATINGS) & (scores > 0), scores, np.nan)
    recommendations = to_lists_by_user(model.recommend(3).query("source != 'fallback'"))
    assert recommendations == {
        user: select_best_columns(row, 3) for user, row in enumerate(scores) if select_best_columns(row, 3)
    }


def test_textbook_config_matches_worked_example(cli, tmp_path):
    # Means are 4, 3 and 3. Ann's deviations on a, b are (1, -1); Bob's are (1, -2) and Cy's (2, 0).
    rows = ["ann,a,5", "ann,b,3", "bob,a,4", "bob,b,1", "bob,c,4", "cy,a,5", "cy,b,3", "cy,c,2", "cy,d,2"]
    (tmp_path / "r.csv").write_text("\n".join(["user,item,rating", *rows]))
    arguments = ["--model", "user-knn", "--config", "conf/textbook.toml", "--out", tmp_path / "out"]
    assert cli("run", "--ratings", tmp_path / "r.csv", *arguments)[0] == 0
    bob_similarity = 3 / np.sqrt(2 * 5)
    cy_similarity = 2 / np.sqrt(2 * 4)
    ann_recommendations = pd.read_parquet(tmp_path / "out/recommendations").query("user == 'ann'")
    assert ann_recommendations["item"].tolist() == ["c", "d"]
    assert_allclose(
        ann_recommendations["score"],
        [4 + (bob_similarity - cy_similarity) / (bob_similarity + cy_similarity), 3],
        rtol=1e-6,
    )


def test_co_rated_cosine_requires_ratings():
    with pytest.raises(InputError, match=r"Use similarity=full-cosine"):
        UserKNN(similarity="cosine").fit_local(to_ratings(RATINGS)[["user", "item"]])
