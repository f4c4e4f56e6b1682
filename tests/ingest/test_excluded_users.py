import pandas as pd
import pytest

from recsys_spark import InputError
from recsys_spark.runtime.local import LocalRuntime
from tests.ingest.helpers import read_log


def read_users(users, exclude_users, **settings):
    log = pd.DataFrame({"user": users, "item": range(len(users))})
    return read_log(LocalRuntime(), log, exclude_users, **settings)


def test_excluded_users_are_dropped_and_guests_stay(runtime, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\n1,a\n2.0,b\n2,c\n,d\n")
    rows = read_log(runtime, tmp_path / "log.csv", exclude_users=[2])
    assert sorted(rows.ids["item"].to_pylist()) == ["a", "d"]


@pytest.mark.parametrize("exclude_users", [[98, 99], []])
def test_users_who_are_absent_from_the_log_are_accepted(exclude_users):
    assert read_users([1, 2], exclude_users).stats.row_count == 2


@pytest.mark.parametrize(
    ("users", "exclude_users", "message"),
    [
        (["007", "100"], [7, 100], "it has 7, and the ratings have '007'"),
        (["Ann", "Bob"], ["ann"], "letter case"),
        ([1, 2], ["ann@example.com"], "shares no user"),
        ([2**60 + 1, 2], [float(2**60 + 1)], "was rounded"),
    ],
)
def test_users_who_do_not_match_because_of_their_spelling_are_rejected(users, exclude_users, message):
    with pytest.raises(InputError, match=message):
        read_users(users, exclude_users)


def test_allow_unmatched_accepts_a_spelling_variant():
    assert read_users(["Ann", "Bob"], ["ann"], allow_unmatched=True).stats.row_count == 2
