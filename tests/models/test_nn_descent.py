"""Approximate neighbor search by NN-descent."""

from recsys_spark import UserKNN
from recsys_spark.models.collaborative import graph, search
from tests.helpers import to_sorted_pandas


def find_similar_users(ratings):
    model = UserKNN(objective="ranking", neighbors=10, memory_budget="250KB").fit_local(ratings).batch
    return to_sorted_pandas(model.similar("users"))


def test_nn_descent_replaces_expensive_exact_search_with_high_recall(films, monkeypatch, caplog):
    ratings, _ = films
    caplog.set_level("INFO", "recsys_spark")
    exact = find_similar_users(ratings)
    assert "graph round" not in caplog.text

    for name in ("MAX_EXACT_COST", "GRAPH_COST_PER_ROW", "GRAPH_COST_PER_ENTRY"):
        monkeypatch.setattr(search, name, 0)
    budget = graph.SearchBudget(max_co_ratings=120, edge_count=12, candidate_count=20)
    monkeypatch.setattr(graph, "SEARCH_BUDGET", budget)
    approximate = find_similar_users(ratings)
    assert "graph round 2" in caplog.text
    recall = len(approximate.merge(exact, on=["user", "neighbor", "similarity"])) / len(exact)
    assert recall > 0.9
