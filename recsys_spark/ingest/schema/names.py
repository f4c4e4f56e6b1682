"""What a column's name says of its role.

Names are compared as words, so `StockCode`, `stock_code:token` and `stockcode` are one name.
"""

import re
from functools import lru_cache

ID = r"s?(-?unique)?(-?(id|key|no|nr|num|number|code|uuid|guid|hash|ref|identifier))"
PERSON = (
    "(customer|cust|visitor|member|client|account|person|household|shopper|buyer|subscriber"
    "|reviewer|player|listener|reader)"
)
ORDER = "(basket|order|invoice|transaction|receipt)"
PRODUCT = "(movie|film|product|prod|article|book|track|song|game|video|content|stock|sku|variant)"
RARE_PRODUCT = "(artist|business|joke|anime|recipe|course|venue|listing|news|material)"
QUANTITY = r"(.+-)?(quantity|qty|units)(-(ordered|sold|purchased))?"
COUNT = r"plays|play-?count|count|hours|clicks|views|play-?time"
AMOUNT = rf"{QUANTITY}|{COUNT}|.*(price|amount|cost|revenue).*"  # often above 1,000
NOT_EVENT_TIME = (
    r"(?!.*(birth|dob|sign-?up|regist|join|release|publi|ship|deliver|due|expir|load|ingest|updat|modif|first|cancel))"
)
NOT_AGGREGATE = r"(?!.*(avg|average|mean|num|total|imdb|age|content))"

SESSION_ID = rf"({ORDER}|cart|session)({ID})?"  # identifies the user only if no person does
VISIT_ID = rf"(.+-)?(session|visit)({ID})?"
ITEM_NAME = rf"(line-?)?(item|{PRODUCT})-?(name|title|description)"

# For each role, name patterns from the most to the least certain.
ROLE_PATTERNS: dict[str, list[str]] = {
    "user": [
        "user",
        rf"user{ID}|uid",
        rf"{PERSON}({ID})?",
        rf".+-(user|{PERSON}){ID}",
        rf"(user|{PERSON})-?(idx|index)|kunnr",
        r"(user-?pseudo|anonymous|distinct|full-?visitor|cookie)-?id",
        rf"(user|{PERSON})-?name",
        rf"((user|{PERSON}|billing|contact)-?)?e-?mail(-?address)?",
        SESSION_ID,
    ],
    "item": [
        "item",
        rf"item{ID}|iid",
        rf"{PRODUCT}{ID}",
        rf"(?!stock|content){PRODUCT}|isbn|asin|ean|upc|gtin|barcode",
        rf"{RARE_PRODUCT}({ID})?|.+-(item|{PRODUCT}){ID}|.+-(sku|asin)",
        rf"(item|{PRODUCT})-?(idx|index|ids)|matnr|items|products|skus",
        ITEM_NAME,
    ],
    "rating": [
        "rating",
        rf"ratings|stars|overall|{NOT_AGGREGATE}.+(rating|stars)|rating-value",
        QUANTITY,
        "score|rate|weight",
        COUNT,
    ],
    "event": [
        "event",
        r"(event|action|behaviou?r|interaction|activity|feedback)-?(type|name|kind)|action|behaviou?r|interaction|activity",
    ],
    "timestamp": [
        "timestamp",
        r"time-?stamp|time|ts|date|date-?time|event-?time(-?stamp)?|created-?at|rated-?at|unix-?time",
    ],
    "boost": ["boost", "factor|multiplier"],
    "rank": ["rank", "position|pos|place"],
    "score": ["score", "rating|prediction"],
    "neighbor": ["neighbou?r"],
    "title": ["title", "name", rf"(line-?)?(item|{PRODUCT})-?(name|title)", "description"],
    "category": ["category", "categories", r"(item|product|main)-?category", r"category-?(name|code)", r"category-?id"],
}
GENERIC_ID_RANK = 4  # of the name `id` among the patterns of a role, in a table with one id column

# These names give a role only if the values agree.
LIKELY_TIMESTAMP = rf"{NOT_EVENT_TIME}(.*(date|time|timestamp|-ts|-at|-dt|-dat|day)(-(utc|ms))?|(date|time).*)"
POSSIBLE_TIMESTAMP = f"{NOT_EVENT_TIME}.*"
LABEL = r"label|target|(is-?|has-?)?(click|like|purchase|convert|watch|finish)(e?d)?|conversion|bought"
ROW_TYPE = r"((transaction|txn|order|line|record|row|document|doc|invoice|sales?|entry)-?)?(type|kind)|feedback"
STATUS = r"((transaction|order|line|line-?item|item|payment|financial|invoice|sales?|return)-?)?status|order-?state"
RETURN_FLAG = r"(is-?|was-?)?(return|refund|cancell?)(ed)?(-?flag)?"
DAY_NUMBER = r"day(-?(no|nr|num|number|index|idx|id))?"
WEEK_NUMBER = r"week(-?(no|nr|num|number|index|idx|id))?"
ORDER_NUMBER = rf"({ORDER}|visit)-?(no|nr|num|number|seq|sequence|index|idx)"
PRICE = r"((unit|list|item|line-?item|product)-?)?price"
TAXONOMY = r"(.*-)?(sub-?)?categor(y|ies)-?(\d|id|code|name)?|(department|aisle)(-?id)?|genres?|product-?type"
ORDER_ID = rf"{ORDER}({ID})?"


@lru_cache(2**12)
def split_words(name: str) -> str:
    """Return `name` in lowercase, with a hyphen between its words, and without a type suffix such as `:token`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", re.sub(r":\w+$", "", name))
    return "-".join(re.findall(r"[^\W_]+", spaced.casefold()))


def normalize_name(name: str) -> str:
    """Return `name` without letter case, spaces or punctuation."""
    return split_words(name).replace("-", "")


@lru_cache(2**12)
def matches_name(name: str, *patterns: str) -> bool:
    spellings = (split_words(name), normalize_name(name))
    return any(re.fullmatch(pattern, spelling) for pattern in patterns for spelling in spellings)


def get_rating_kind(name: str) -> str | None:
    """Return the kind of feedback that the `name` of a rating column implies, if any."""
    return "quantities" if matches_name(name, QUANTITY) else "counts" if matches_name(name, COUNT) else None
