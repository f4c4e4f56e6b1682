import inspect
import pickle
import pydoc

import pytest

import recsys_spark
from recsys_spark import Ease, InputError, Popular
from recsys_spark.api.estimators import ESTIMATORS
from recsys_spark.models.registry import MODELS
from recsys_spark.settings import OBJECTIVES
from tests.helpers import to_lists_by_user, to_sorted_pandas


def test_dir_lists_the_public_names():
    assert {"Auto", "Ease", "load", "open_model", "DataError"} <= set(dir(recsys_spark))


def test_help_documents_the_hyperparameters():
    assert f"max_items: {MODELS['ease'].Settings.model_fields['max_items'].description[:30]}" in pydoc.render_doc(Ease)


def test_signature_shows_the_defaults():
    assert inspect.signature(Ease).parameters["neighbors"].default == 1000


def test_get_params_returns_explicit_settings_and_defaults():
    params = Ease(penalty=3, seen=[]).get_params()
    assert (params["penalty"], params["seen"], params["neighbors"]) == (3, [], 1000)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_copy_from_get_params_has_the_same_effective_settings(name):
    estimator = ESTIMATORS[name](seen=[])
    copy = type(estimator)(**estimator.get_params())
    assert copy.config.get_shared_settings() == estimator.config.get_shared_settings()
    for objective in OBJECTIVES:
        expected = estimator.config.get_model_settings(MODELS[name], objective)
        assert copy.config.get_model_settings(MODELS[name], objective) == expected


def test_set_params_takes_effect_in_fit(films):
    updated = Ease(penalty=3, neighbors=5).set_params(penalty=900).fit_local(films[0]).batch.recommend(3)
    expected = Ease(penalty=900, neighbors=5).fit_local(films[0]).batch.recommend(3)
    assert to_sorted_pandas(updated).equals(to_sorted_pandas(expected))


@pytest.mark.parametrize("settings", [{"penalty": "high"}, {"penalti": 3}])
def test_invalid_set_params_raises_and_changes_nothing(settings):
    estimator = Ease(penalty=3)
    with pytest.raises(InputError, match="penalty"):
        estimator.set_params(**settings)
    assert repr(estimator) == "Ease(penalty=3)"


def test_estimator_survives_pickling():
    assert pickle.loads(pickle.dumps(Ease(penalty=3))).get_params()["penalty"] == 3


@pytest.fixture(scope="module")
def popular_model(films):
    return Popular().fit_local(films[0]).batch


def test_id_collections_are_accepted_as_tables(popular_model):
    lists = to_lists_by_user(popular_model.recommend(users=[1, 2], candidates=range(1, 9), exclude={3}, seen=[]))
    assert {user: sorted(items) for user, items in lists.items()} == {user: [1, 2, 4, 5, 6, 7, 8] for user in (1, 2)}


def test_id_array_and_empty_list_are_accepted_as_tables(popular_model, films):
    assert len(popular_model.recommend(users=films[0]["user"].unique()[:3], exclude=[])) == 30


def test_id_list_is_refused_as_pairs(popular_model):
    with pytest.raises(InputError, match="pairs cannot be a list"):
        popular_model.predict([1, 2])
