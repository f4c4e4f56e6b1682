import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recsys_spark import FactorizedSimilarity, InputError
from tests.helpers import to_sorted_pandas

FIXED = {"objective": "rating", "early_stopping": False, "factors": 4, "engine": "spark"}


def get_plan_size(model):
    return model.bundle.primary_model.profiles.rdd.toDebugString().count(b"\n")


@pytest.mark.slow
def test_many_steps_do_not_grow_the_plan(spark, films):
    short, long = (FactorizedSimilarity(steps=steps, **FIXED).fit(films[0]) for steps in (3, 60))
    assert get_plan_size(long) == get_plan_size(short)
    curve = long.run_record.facts["training"]["factorized-similarity for rating"]["final_loss"]
    assert len(curve) == 61 and curve[-1] < curve[0]


@pytest.mark.parametrize(
    "settings", [{"batch_fraction": 0.25}, {"optimizer": "sign"}, {"normalizer": "absolute"}], ids=str
)
def test_every_variant_learns(films, settings):
    held_out = films[0][::5]
    model = (
        FactorizedSimilarity(objective="rating", factors=8, **settings).fit_local(films[0].drop(held_out.index)).batch
    )
    errors = to_sorted_pandas(model.predict(held_out)).merge(held_out).eval("prediction - rating")
    assert np.sqrt((errors**2).mean()) < 0.77  # the baseline has 0.84


def test_divergence_is_an_error(films):
    with pytest.raises(InputError, match="diverged at step"):
        FactorizedSimilarity(learning_rate=1e6, **FIXED | {"engine": "memory"}).fit_local(films[0])


@pytest.mark.slow
def test_a_recomputed_step_is_deterministic(spark, films, tmp_path):
    """With a checkpoint directory, steps are freed and can be redone from the last checkpoint, as after a lost task."""
    spark.sparkContext.setCheckpointDir(str(tmp_path))
    try:
        profiles = (
            FactorizedSimilarity(steps=13, batch_fraction=0.5, **FIXED).fit(films[0]).bundle.primary_model.profiles
        )
        first = profiles.collect()
        for cached in spark.sparkContext._jsc.getPersistentRDDs().values():
            if cached.id() > profiles.rdd.id() - 60 and cached.getStorageLevel().replication() == 1:
                cached.unpersist(True)
        assert_array_equal(profiles.collect().row_values["p"], first.row_values["p"])
    finally:
        spark.sparkContext._jsc.sc().setCheckpointDir(None)


def test_stereotypes_recover_the_generated_genres(films):
    ratings, items = films
    model = FactorizedSimilarity(objective="ranking", factors=12).fit_local(ratings).batch
    typical = to_sorted_pandas(model.table("stereotypes")).query("rank <= 10 and stereotype < 6").merge(items)
    genres = typical.groupby("stereotype")["genre"].agg(lambda typical: typical.mode()[0])
    assert genres.nunique() == 6 and (typical["stereotype"].map(genres) == typical["genre"]).mean() > 0.9
    strongest = to_sorted_pandas(model.table("memberships")).query("rank == 1")["stereotype"].map(genres)
    top_genres = ratings.merge(items).groupby("user")["genre"].agg(lambda seen: seen.mode()[0])
    assert (strongest.to_numpy() == top_genres.to_numpy()).mean() > 0.9


def test_a_replaced_history_is_independent_of_the_stored_history(films):
    model = FactorizedSimilarity(objective="ranking", factors=6, optimizer="adam").fit_local(films[0]).batch
    stored = films[0].query("user == 1")
    offered = to_sorted_pandas(model.recommend(240, history=stored[:5])).set_index("item")["score"]
    p = model.explain(1, int(stored["item"].iloc[6]), history=stored[:5])
    assert p["share"].sum() == pytest.approx(offered[stored["item"].iloc[6]], abs=1e-5)
    # As a new user, the stored row is a neighbor like any other, which lifts exactly the items that it holds.
    new_user = to_sorted_pandas(model.recommend(240, history=stored[:5].assign(user=0))).set_index("item")["score"]
    lift = new_user - offered
    assert lift[stored["item"][5:]].mean() > lift.drop(stored["item"][5:]).mean() + 1e-4
