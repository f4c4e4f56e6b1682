"""An ensemble's explanations: each contribution to a score, in words that a merchandiser understands."""

from collections.abc import Mapping
from typing import Any

from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.wording import get_event_verb
from recsys_spark.dataset.visits import describe_repeats
from recsys_spark.kernels.block import Array
from recsys_spark.models.base import Reason, Reasons
from recsys_spark.models.ensemble.feature_keys import ATTRIBUTE, ITEM, ITEM_USER_COUNT, PAIR, FeatureKey, Features
from recsys_spark.models.ensemble.linear import POPULARITY
from recsys_spark.models.ensemble.ranker import ContributionKey

MIN_TREND_RATIO = 1.25  # between an item's share of the last weeks and of the last months, for it to be rising
MAX_NEAR_DISTANCE = 0.15  # in quantile ranks, between an attribute and the history's mean


def combine_reasons(
    feedback: Feedback,
    has_durations: bool,
    contributions: Mapping[ContributionKey, Array],
    features: Features,
    member_reasons: Mapping[str, Reasons],
) -> Reasons:
    """Return each candidate's reasons. A member's contribution is divided among its own reasons, in proportion."""
    shares_by_candidate: list[dict[tuple[str, Any], float]] = [{} for _ in features[ITEM_USER_COUNT]]
    for key, values in contributions.items():
        all_reasons = member_reasons.get(key.source)
        for index, (shares, value) in enumerate(zip(shares_by_candidate, values.tolist(), strict=True)):
            reasons = [reason for reason in all_reasons[index] if reason.kind != "baseline"] if all_reasons else []
            total = sum([reason.share for reason in reasons])
            if abs(total) < 1e-9:
                description = _describe_contribution(feedback, has_durations, key, features, index)
                shares[description] = shares.get(description, 0) + value
                continue
            for kind, subject, share in reasons:
                shares[kind, subject] = shares.get((kind, subject), 0) + value * share / total
    return [[Reason(*description, share) for description, share in shares.items()] for shares in shares_by_candidate]


def _describe_contribution(
    feedback: Feedback, has_durations: bool, key: ContributionKey, features: Features, index: int
) -> tuple[str, str | None]:
    """Return the kind and the text of the reason for the contribution `key` to the candidate at `index`."""
    source, column = key

    def get_feature(feature: FeatureKey, default: Any = None) -> Any:
        return float(features[feature][index]) if feature in features else default

    if source == POPULARITY:
        growth = get_feature(FeatureKey(ITEM, "growth 14"), 1.0)
        text = f"{get_event_verb(feedback)} by {get_feature(ITEM_USER_COUNT):,.0f} users"
        if growth > MIN_TREND_RATIO:
            return source, f"{text}, rising lately"
        return source, f"{text}, falling lately" if growth < 1 / MIN_TREND_RATIO else text
    if source in ("buy-again", PAIR):
        count = get_feature(FeatureKey(PAIR, "count" if column else "visits", column), 0)
        verb = get_event_verb(feedback, column)
        days = get_feature(FeatureKey(source, "days since", column)) if has_durations else None
        return "repeat", describe_repeats(count, days, verb) if count > 0 else f"not {verb} before"
    if source != ATTRIBUTE:
        return source, None
    if (difference := get_feature(FeatureKey(ATTRIBUTE, "above", column))) is None:
        return source, f"the same {column} as {get_feature(FeatureKey(ATTRIBUTE, 'share', column)):.0%} of the history"
    direction = "above" if difference > 0 else "below"
    return source, f"{column} {'near' if abs(difference) < MAX_NEAR_DISTANCE else direction} this user's usual"
