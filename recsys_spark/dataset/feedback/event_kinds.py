"""What the usual names of event types mean: shop logs, Google Analytics 4, Amazon Personalize and Segment."""

import re
from functools import lru_cache
from typing import NamedTuple


class EventKind(NamedTuple):
    name: str
    weight: float  # the default
    verb: str  # for explanations
    pattern: str  # of a type's name, in lowercase letters alone
    reverses: tuple[str, ...] = ()  # the kinds whose earlier events it cancels
    is_browsing: bool = False  # whether the user can still be expected to choose the item afterwards


ITEM = "(item|product|detail|content|article|video|page|screen|order)?s?"
RETURN_PATTERN = rf"(sales?)?{ITEM}(return|refund|cancell?|void|chargeback)(s|ed|ation)?{ITEM}|credit(note|memo)"
# The first match counts, so that `remove_from_cart` is not a cart event.
EVENT_KINDS = (
    EventKind("return", 0, "returned", RETURN_PATTERN, reverses=("purchase",)),
    EventKind(
        "unlike",
        0,
        "unliked",
        r"(?=.*(remov|delet)).*(list|fav|bookmark).*|un(like|fav|follow|bookmark|save|star|subscrib).*",
        reverses=("like",),
    ),
    EventKind("removal", 0, "removed", r".*(remov|delet).*|uncart", reverses=("cart",), is_browsing=True),
    EventKind("dislike", -3, "disliked", r".*(dislike|thumbs?down|downvote|notinterested).*|hate|hide|block|reject"),
    EventKind(
        "impression",
        0,
        "shown",
        r".*impression.*|view(itemlist|promotion)|productlistviewed|exposure|shown|skip(ped)?|dismiss(ed)?",
        is_browsing=True,
    ),
    EventKind(
        "purchase",
        10,
        "bought",
        rf"(ecommerce|inapp)?{ITEM}(purchase[ds]?|buy|bought|order(ed)?|transaction|sale|sold|paid){ITEM}"
        r"|(order|checkout|purchase)(completed?|placed)|(completed?|placed?)(order|purchase)|conversion|invoice",
    ),
    EventKind("checkout", 5, "taken to the checkout", r".*checkout.*|add(payment|shipping)info", is_browsing=True),
    EventKind("cart", 3, "put in the cart", r"(?!view).*(cart|basket|bag)(add(ed)?)?|productadded", is_browsing=True),
    EventKind(
        "like",
        3,
        "liked",
        rf".*(wish|watch)list.*|{ITEM}(like|love|fav|favou?rite|bookmark|save|share|follow|star)(d|ed)?{ITEM}"
        r"|comment.*|thumbs?up|upvote",
    ),
    EventKind("click", 1, "clicked", rf"{ITEM}(click(ed)?|select(ed)?|tap){ITEM}", is_browsing=True),
    EventKind("view", 1, "viewed", rf"{ITEM}(view(ed)?|visit|pv|detail){ITEM}|viewcart", is_browsing=True),
    EventKind(
        "read", 0.5, "read", "read", is_browsing=True
    ),  # Beside likes, it often means only that an item was shown.
    EventKind("play", 1, "played", rf"{ITEM}(play|watch|listen|stream)(ed)?{ITEM}"),
)


@lru_cache(2**10)
def find_event_kind(event_type: str) -> EventKind | None:
    """Return the kind that the name `event_type` denotes, or None if the name is unknown."""
    letters = re.sub(r"[\W_]", "", event_type.lower())
    return next((kind for kind in EVENT_KINDS if re.fullmatch(kind.pattern, letters)), None)


def is_event_kind(event_type: str, *kind_names: str) -> bool:
    kind = find_event_kind(event_type)
    return kind is not None and kind.name in kind_names
