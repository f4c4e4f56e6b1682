import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

from recsys_spark import InputError, Model
from recsys_spark.ml import Recommender, RecommenderModel
from recsys_spark.runtime import classic


@pytest.fixture(scope="module")
def frame(spark, films):
    return spark.createDataFrame(films[0].set_axis(["u", "i", "r"], axis=1))


@pytest.mark.slow
def test_recommender_replaces_als_in_a_saved_pipeline(frame, tmp_path):
    pipeline = Pipeline(stages=[Recommender(userCol="u", itemCol="i", ratingCol="r", model="item-knn")])
    pipeline.save(str(tmp_path / "plan"))
    fitted = Pipeline.load(str(tmp_path / "plan")).fit(frame)
    fitted.save(str(tmp_path / "fitted"))
    loaded, pairs = PipelineModel.load(str(tmp_path / "fitted")), frame.where("u = 1").union(frame.where("u = 1"))
    assert sorted(loaded.transform(pairs).collect()) == sorted(fitted.transform(pairs).collect())
    assert (
        loaded.transform(pairs).columns == ["u", "i", "r", "prediction"]
        and loaded.transform(pairs).count() == pairs.count()
    )
    lists = loaded.stages[0].recommendForAllUsers(3)
    assert lists.schema.simpleString() == "struct<u:bigint,recommendations:array<struct<i:bigint,rating:float>>>"
    assert lists.count() == 300 and loaded.stages[0].recommendForAllItems(2).count() == 240


@pytest.mark.slow
def test_a_cross_validator_finds_the_better_setting(frame):
    estimator = Recommender(userCol="u", itemCol="i", ratingCol="r", model="user-knn", coldStartStrategy="nan")
    grid = ParamGridBuilder().addGrid(estimator.neighbors, [1, 100]).build()
    result = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=RegressionEvaluator(labelCol="r"), numFolds=2
    ).fit(frame)
    assert result.avgMetrics[1] < result.avgMetrics[0] and result.bestModel.getOrDefault("neighbors") == 100


@pytest.mark.slow
def test_without_ratings_it_scores_pairs(frame):
    fitted = Recommender(userCol="u", itemCol="i", model="ease").fit(frame)
    best = fitted.recommendForUserSubset(frame.where("u = 1"), 1).selectExpr("u", "inline(recommendations)")
    row = fitted.transform(best).first()
    assert row["prediction"] == pytest.approx(row["rating"])


@pytest.fixture(scope="module")
def model(frame):
    return Recommender(userCol="u", itemCol="i", ratingCol="r", model="item-knn").fit(frame)


@pytest.fixture
def without_broadcast_joins(spark):
    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    yield
    spark.conf.unset("spark.sql.autoBroadcastJoinThreshold")


def test_transform_keeps_the_order_of_rows(spark, films, model, without_broadcast_joins):
    pairs = films[0].sample(200, replace=True, random_state=0)[["user", "item"]].values.tolist()
    rows = model.transform(spark.createDataFrame(pairs, "u long, i long")).collect()
    assert [[row["u"], row["i"]] for row in rows] == pairs


@pytest.mark.parametrize("partition_count", [1, 7])
def test_transform_keeps_the_order_of_a_sorted_frame(spark, model, without_broadcast_joins, partition_count):
    pairs = spark.range(30_000, numPartitions=partition_count).selectExpr("id", "id % 310 AS u", "id % 70 AS i")
    rows = model.transform(pairs.orderBy("id", ascending=False)).select("id").collect()
    assert [row["id"] for row in rows] == list(reversed(range(30_000)))


@pytest.mark.parametrize("method", ["transform", "recommendForUserSubset", "recommendForItemSubset"])
def test_an_empty_frame_gives_an_empty_result(frame, model, method):
    arguments = () if method == "transform" else (3,)
    result = getattr(model, method)(frame.limit(0), *arguments)
    assert result.collect() == []
    assert result.dtypes == getattr(model, method)(frame.limit(2), *arguments).dtypes


def test_cold_start_strategy_ignores_letter_case(spark, model):
    pairs = spark.createDataFrame([(9999, 1)], "u long, i long")
    assert model.copy().setColdStartStrategy("DROP").transform(pairs).count() == 0


def test_long_tailed_values_in_a_capitalized_column_are_ratings(spark, films):
    ratings = films[0].assign(rating=np.random.default_rng(0).lognormal(2, 1.5, len(films[0])).round() + 1)
    frame = spark.createDataFrame(ratings.rename(columns={"rating": "Rating"}))
    mean_prediction = Recommender(model="popular").fit(frame).transform(frame).agg({"prediction": "mean"}).first()[0]
    assert mean_prediction == pytest.approx(ratings["rating"].mean(), rel=0.1)


def test_setters_chain_and_getters_read_them(spark):
    estimator = Recommender().setUserCol("u").setItemCol("i").setRatingCol("r").setImplicitPrefs(True).setSeed(3)
    values = [estimator.getUserCol(), estimator.getItemCol(), estimator.getRatingCol(), estimator.getSeed()]
    assert values == ["u", "i", "r", 3]


@pytest.mark.parametrize(("setter", "value"), [("setRank", 10), ("setColdStartStrategy", "skip")])
def test_a_param_that_cannot_take_effect_is_refused(spark, setter, value):
    with pytest.raises(InputError, match=setter[4:]):
        getattr(Recommender(), setter)(value)


@pytest.mark.parametrize("name", ["rank", "regParam", "userFactors", "itemFactors"])
def test_an_als_only_attribute_names_its_replacement(model, name):
    with pytest.raises(AttributeError, match=f"'{name}' has no equivalent"):
        getattr(model, name)


@pytest.mark.parametrize("model_class", [RecommenderModel, PipelineModel])
@pytest.mark.slow
def test_a_loaded_model_can_overwrite_its_own_directory(frame, model, tmp_path, monkeypatch, model_class):
    monkeypatch.setattr(classic, "MAX_IN_MEMORY_ROWS", 0)  # As for a large model, Spark tasks read the files.
    path, pairs = str(tmp_path / "saved"), frame.where("u = 1")
    (model if model_class is RecommenderModel else PipelineModel([model])).save(path)
    loaded = model_class.load(path)
    loaded.write().overwrite().save(path)
    assert model_class.load(path).transform(pairs).collect() == loaded.transform(pairs).collect()


def test_a_failed_overwrite_leaves_the_saved_model(model, tmp_path, monkeypatch):
    model.save(path := str(tmp_path / "saved"))
    monkeypatch.setattr(Model, "save_into", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.write().overwrite().save(path)
    assert RecommenderModel.load(path).recommendForAllUsers(1).count() == 300
