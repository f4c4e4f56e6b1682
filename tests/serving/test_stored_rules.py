"""A model from `run` stores its list rules, and every later request applies them."""

import pandas as pd
import pytest

from recsys_spark import InputError, load, open_model
from recsys_spark.cli.app import main
from tests.helpers import load_local, to_lists_by_user, to_sorted_pandas
from tests.serving.helpers import get_items

IN_STOCK = [*range(1, 41), 9001]  # The model does not know item 9001.
EXCLUDED_PAIRS = pd.DataFrame([(user, item) for user in (1, 2) for item in range(1, 21)], columns=["user", "item"])
CANDIDATE_PAIRS = pd.DataFrame({"user": [1, 1, 1, 2, 2, 9002], "item": [3, 4, 5, 5, 6, 7]})
BOOST = pd.DataFrame({"item": [30, 31], "boost": [50.0, 0.01]})


def run_with_rules(directory, ratings, *flags, **rules):
    arguments = ["run", "--model", "item-knn", "--set", "seen=[]", "--out", directory / "out", *flags]
    for purpose, frame in {"ratings": ratings, **rules}.items():
        frame.to_csv(directory / f"{purpose}.csv", index=False)
        arguments += [f"--{purpose.replace('_', '-')}", directory / f"{purpose}.csv"]
    main([str(argument) for argument in arguments])
    return directory / "out"


def read_lists(output_directory):
    rows = pd.read_parquet(output_directory / "recommendations").sort_values(["user", "rank"])
    return rows.groupby("user")["item"].apply(list).to_dict()


@pytest.fixture(scope="module")
def stock_run(films, tmp_path_factory):
    rules = {"candidates": pd.DataFrame({"item": IN_STOCK}), "exclude": EXCLUDED_PAIRS, "boost": BOOST}
    return run_with_rules(tmp_path_factory.mktemp("stock"), films[0], **rules)


@pytest.fixture(scope="module")
def pair_run(films, tmp_path_factory):
    rules = {"candidates": CANDIDATE_PAIRS, "exclude": pd.DataFrame({"item": [4]})}
    return run_with_rules(tmp_path_factory.mktemp("pairs"), films[0], "--set", "engine=spark", **rules)


@pytest.mark.parametrize("run_name", ["stock_run", "pair_run"])
def test_single_requests_equal_the_run_output(request, run_name):
    output_directory = request.getfixturevalue(run_name)
    model = open_model(output_directory)
    expected = read_lists(output_directory)
    assert {user: get_items(model.recommend(user)) for user in expected} == expected


@pytest.mark.parametrize("run_name", ["stock_run", "pair_run"])
def test_anonymous_request_gives_the_popular_table(request, run_name):
    output_directory = request.getfixturevalue(run_name)
    expected = pd.read_parquet(output_directory / "popular").sort_values("rank")["item"].tolist()
    assert get_items(open_model(output_directory).recommend()) == expected


@pytest.mark.parametrize("engine_name", ["memory", "spark"])
@pytest.mark.parametrize("run_name", ["stock_run", "pair_run"])
def test_batch_on_a_saved_model_equals_the_run_output(spark, request, run_name, engine_name):
    output_directory = request.getfixturevalue(run_name)
    assert to_lists_by_user(load(spark, output_directory, engine=engine_name).recommend()) == read_lists(
        output_directory
    )


def test_run_applies_pair_candidates_and_item_exclusions(pair_run):
    assert {user: set(items) for user, items in read_lists(pair_run).items()} == {1: {3, 5}, 2: {5, 6}, 9002: {7}}


def test_request_candidates_narrow_the_stored_rules(stock_run):
    rows = open_model(stock_run).recommend(1, candidates=[1, 25, 26, 50, 9001, 9999], exclude=[26])
    assert set(get_items(rows)) == {25, 9001}


def test_request_boost_multiplies_the_stored_boost(stock_run):
    model = open_model(stock_run)
    [stored], [doubled] = (model.recommend(1, candidates=[30], boost=boost) for boost in (None, {30: 2}))
    assert doubled.score == pytest.approx(2 * stored.score)


def test_similar_items_are_in_stock(stock_run):
    items = get_items(open_model(stock_run).similar(50, 100, fill_similar=True))
    assert set(items) == set(range(1, 41))


def test_explanation_has_the_boosted_score_of_the_list(stock_run):
    model = open_model(stock_run)
    [row] = model.recommend(1, candidates=[30])
    [boost] = [reason for reason in model.explain(1, 30) if reason.kind == "boost"]
    assert (boost.score, boost.share) == pytest.approx((row.score, row.score * 49 / 50), rel=1e-4)


def test_audience_omits_stored_excluded_pairs(stock_run):
    assert {row.user for row in open_model(stock_run).audience(5, 1000)} == set(range(3, 301))


def test_audience_of_an_item_that_is_out_of_stock_is_empty(stock_run):
    assert open_model(stock_run).audience(50) == []


def test_audience_contains_only_users_with_the_candidate_pair(pair_run):
    assert {row.user for row in open_model(pair_run).audience(5)} == {1, 2}


def test_predictions_ignore_the_stored_rules(pair_run):
    pairs = pd.DataFrame({"user": [1, 3], "item": [4, 50]})
    assert len(to_sorted_pandas(load_local(pair_run).predict(pairs))) == 2


def test_batch_candidates_replace_only_the_stored_candidates(stock_run):
    assert to_lists_by_user(load_local(stock_run).recommend(users=[1], candidates=[1, 50])) == {1: [50]}


def test_empty_exclusions_replace_the_stored_exclusions(stock_run):
    assert to_lists_by_user(load_local(stock_run).recommend(users=[1], candidates=[1], exclude=[])) == {1: [1]}


def test_rules_persist_after_load_and_save(stock_run, tmp_path):
    load_local(stock_run).save(tmp_path / "copy")
    assert get_items(open_model(tmp_path / "copy").recommend(1)) == read_lists(stock_run)[1]


@pytest.mark.parametrize("file_name", ["stock.csv", "stock.parquet"])
def test_rule_file_replaces_the_stored_rule_of_an_open_model(stock_run, tmp_path, file_name):
    frame = pd.DataFrame({"product_id": [1, 50], "note": ["a", "b"]})
    (frame.to_csv if file_name.endswith("csv") else frame.to_parquet)(tmp_path / file_name, index=False)
    assert get_items(open_model(stock_run, candidates=tmp_path / file_name).recommend(1)) == [50]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item\n", "has no rows"),
        ("item,note\n1,a\n,b\n", "no item id"),
        ("colour,size\nred,1\n", "has no item column"),
        ("item\n001\n002\n", "leading zeros"),
    ],
)
def test_invalid_rule_file_is_rejected(stock_run, tmp_path, content, message):
    (tmp_path / "stock.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        open_model(stock_run, candidates=tmp_path / "stock.csv")


def test_single_requests_equal_the_run_output_with_the_default_model(films, tmp_path):
    rules = {"candidates": pd.DataFrame({"item": IN_STOCK}), "exclude": EXCLUDED_PAIRS, "boost": BOOST}
    output_directory = run_with_rules(tmp_path, films[0], "--model", "auto", "--set", "objective=ranking", **rules)
    model = open_model(output_directory)
    expected = {user: items for user, items in read_lists(output_directory).items() if user <= 30}
    assert {user: get_items(model.recommend(user)) for user in expected} == expected
