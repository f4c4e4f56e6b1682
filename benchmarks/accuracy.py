"""Default settings on the real splits, from Python, scored by score.py."""

import runpy
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.inputs import DATA
from benchmarks.measure import print_header, print_row
from recsys_spark.api.estimators import ESTIMATORS
from recsys_spark.cli import session
from recsys_spark.models.registry import MODELS

SCORE = runpy.run_path(str(DATA.parent / "score.py"))
RETAIL = "online-retail/repeats"
SPLIT_SETTINGS = {  # Otherwise only `seen` is set, as a split's rules ask.
    "deskdrop/temporal": {"events": {"view": 1, "like": 2, "bookmark": 2.5, "follow": 3, "comment created": 4}},
}
STORES = (
    "rees46/sessions",
    "rees46/purchases",
    "diginetica/sessions",
    "dunnhumby/next-basket",
    "tafeng/next-basket",
    "kion/temporal",
)
LOGS = (RETAIL, "beauty/next", "ml-100k/next", "gowalla/published", "movietweetings/temporal", "deskdrop/temporal")
RANDOM, COLD = ("ml-1m/random", "ml-100k/fold1", "citeulike-t/random"), ("ml-1m/cold", "citeulike-t/cold")
DAY = 86_400


def fit_model(
    model: str, split: str, ratings: Any = None, items: Any = True, users: Any = None, **settings: Any
) -> Any:
    session.start()
    directory = DATA / split
    if items is True:
        items = (
            directory.parent / "items.parquet"
            if MODELS[model].item_feature_kinds and (directory.parent / "items.parquet").exists()
            else None
        )
    seen = [] if SCORE["rules"](directory)["repeats"] else "all"
    estimator = ESTIMATORS[model](**{"objective": "ranking", "seen": seen} | SPLIT_SETTINGS.get(split, {}) | settings)
    return estimator.fit(directory / "train.parquet" if ratings is None else ratings, items, users)


def measure_ndcg(model: Any, split: str, **inputs: Any) -> str:
    directory = DATA / split
    inputs |= {"candidates": directory / "candidates.parquet"} if split in COLD else {}
    inputs |= {"history": directory / "history.parquet"} if split.endswith("sessions") else {}
    return _score_table("ndcg", split, model.recommend(SCORE["rules"](directory)["cutoff"], **inputs))


def measure_rmse(model: str, split: str, **settings: Any) -> str:
    return _score_table(
        "rmse", split, fit_model(model, split, objective="rating", **settings).predict(DATA / split / "test.parquet")
    )


def _score_table(measure: str, split: str, table: Any) -> str:
    return f"{SCORE[measure](DATA / split, table.toPandas().astype({'user': str, 'item': str})):.4f}"


def measure_auto() -> None:
    """the default model, with the items where a set has them"""
    print_header("Split", "nDCG", "RMSE", "Ranker")
    for split in (*STORES, *LOGS, *RANDOM, *COLD, *(f"ml-100k/fold{number}" for number in range(2, 6))):
        model, rates = fit_model("auto", split), any(word in split for word in ("fold", "ml-1m/random", "tweetings"))
        print_row(
            split,
            measure_ndcg(model, split),
            measure_rmse("auto", split) if rates else "",
            model.bundle.primary_model.validation_summary["ranker"],
        )
    print_row(f"{RETAIL}, without items", measure_ndcg(fit_model("auto", RETAIL, items=None), RETAIL), "", "")


def measure_singles() -> None:
    """the nDCG of each single model that can run on a split"""
    _print_ndcg_grid(
        (*LOGS, *RANDOM),
        ["popular", "buy-again", "next-item", "user-knn", "item-knn", "ease", "spectral", "factorized-similarity"],
    )


def measure_cold() -> None:
    """the nDCG of the content models on new items"""
    _print_ndcg_grid(COLD, ["tfidf", "naive-bayes", "winnow", "neural", "kernel-ridge", "enriched-tfidf", "unified"])


def _print_ndcg_grid(splits: tuple[str, ...], models: list[str]) -> None:
    print_header("Split", *(f"`{model}`" for model in models))
    for split in splits:
        cannot = {"buy-again": split != RETAIL, "next-item": split not in LOGS or "gowalla" in split}
        print_row(
            split, *("" if cannot.get(model) else measure_ndcg(fit_model(model, split), split) for model in models)
        )


def measure_ratings() -> None:
    """the other models on ml-1m/random"""
    print_header("Model", "RMSE", "nDCG")
    split, names = (
        "ml-1m/random",
        "popular user-knn item-knn profile-knn learned-similarity factorized-similarity cluster-bayes bayes-net ease "
        "unified blend",
    )
    for model in names.split():
        print_row(f"`{model}`", measure_rmse(model, split), measure_ndcg(fit_model(model, split), split))


def measure_questions() -> None:
    """`auto` with attributes, recent rows and audiences"""
    print_header("Question", "Figure")
    split = "ml-100k/new-users"
    print_row(
        "New users, by their attributes",
        measure_ndcg(fit_model("auto", split, users=DATA / "ml-100k/users.parquet"), split),
    )
    log, test = (pd.read_parquet(DATA / RETAIL / f"{part}.parquet") for part in ("train", "test"))
    age = (log["timestamp"].max() - log["timestamp"]) / DAY
    model, best_sellers = fit_model("auto", RETAIL), log[age < 30]["item"].value_counts().index[:200]
    print_row(
        "Precision of 200 audiences of 100",
        f"{len(model.audience(best_sellers).toPandas().merge(test[['user', 'item']].drop_duplicates())) / 20_000:.4f}",
    )
    print_row("Trained on all rows", measure_ndcg(model, RETAIL))
    print_row(
        "The last week only as `recent`",
        measure_ndcg(fit_model("auto", RETAIL, log[age >= 7]), RETAIL, recent=log[age < 7]),
    )


def measure_noise() -> None:
    """`auto` without items, and with attributes of users and items that are pure noise"""
    print_header("Split", "Without", "With")
    for split in (RETAIL, "beauty/next", "ml-100k/fold1", "movietweetings/temporal"):
        log, random = pd.read_parquet(DATA / split / "train.parquet"), np.random.default_rng(0)
        items, users = (log[[side]].drop_duplicates() for side in ("item", "user"))
        items, users = (
            ids.assign(size=random.random(len(ids)), group_id=random.integers(0, 12, len(ids)))
            for ids in (items, users)
        )
        print_row(
            split,
            measure_ndcg(fit_model("auto", split, items=None), split),
            measure_ndcg(fit_model("auto", split, items=items, users=users), split),
        )


def measure_encoder() -> None:
    """`auto` on ml-1m/cold with all-MiniLM-L6-v2; it needs the extra `encoder`"""
    print(measure_ndcg(fit_model("auto", COLD[0], encoder="sentence-transformers/all-MiniLM-L6-v2"), COLD[0]))


PARTS = [
    measure_auto,
    measure_singles,
    measure_cold,
    measure_ratings,
    measure_questions,
    measure_noise,
    measure_encoder,
]
