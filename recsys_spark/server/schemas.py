"""The request and response bodies of the HTTP API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from recsys_spark.dataset.chunks import MAX_ID_LENGTH
from recsys_spark.settings import MAX_EVENT_TYPES, MAX_LIST_LENGTH, NumberRange, Relation

MAX_IDS_PER_LIST = 10_000
MAX_RESPONSE_ITEMS = 1000
MAX_COLUMNS = 100  # in `attributes` or `filters`

Text = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
Id = int | Text
ListLength = Annotated[int, Field(ge=1, le=MAX_RESPONSE_ITEMS, description="The length of the list.")]
Offset = Annotated[int | None, Field(ge=0, le=MAX_LIST_LENGTH, description="The number of entries to skip.")]
CategoryLimit = Annotated[int, Field(ge=1, le=MAX_RESPONSE_ITEMS)]
FilterValue = Text | bool | int | float
Filter = NumberRange | Annotated[list[FilterValue], Field(max_length=MAX_IDS_PER_LIST)] | FilterValue


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Event(StrictModel):
    item: Id
    rating: float | None = None
    event: Text | None = None
    timestamp: float | Text | None = None


class RecommendQuery(StrictModel):
    user: Text | None = None
    n: ListLength = 10
    offset: Offset = None


class SimilarQuery(StrictModel):
    item: Text
    n: ListLength = 10
    offset: Offset = None
    relation: Relation | None = None


class ListRequest(StrictModel):
    n: ListLength = 10
    offset: Offset = None
    filters: dict[Text, Filter] | None = Field(
        None, max_length=MAX_COLUMNS, description="By catalog column: the allowed values, or `min` and `max`."
    )
    candidates: list[Id] | None = Field(None, max_length=MAX_IDS_PER_LIST, description="Return only these items.")
    exclude: list[Id] | None = Field(None, max_length=MAX_IDS_PER_LIST, description="Never return these items.")
    per_category: CategoryLimit | Annotated[dict[Text, CategoryLimit], Field(min_length=1, max_length=1)] | None = (
        Field(
            None,
            description='The maximum number of items of one category, or of one value of a column: `{"brand": 2}`.',
        )
    )
    category_column: Text | None = Field(None, description="The catalog column that a numeric `per_category` limits.")


class RecommendRequest(ListRequest):
    user: Id | None = Field(None, description="The id of a stored user.")
    history: list[Id | Event] | None = Field(
        None, max_length=MAX_IDS_PER_LIST, description="Interactions, oldest first, that replace the stored history."
    )
    recent: list[Id | Event] | None = Field(
        None, max_length=MAX_IDS_PER_LIST, description="Interactions that are added to the stored history."
    )
    boost: dict[Text, float] | None = Field(
        None, max_length=MAX_IDS_PER_LIST, description="A factor on the score, by item id."
    )
    attributes: dict[Text, Text | float | bool | None] | None = Field(
        None, max_length=MAX_COLUMNS, description="The user's attributes, by column name."
    )
    seen: Text | Annotated[list[Text], Field(max_length=MAX_EVENT_TYPES)] | None = Field(
        None, description="The event types that keep an item out of the list, or `all`."
    )
    variety: float | None = Field(None, ge=0, le=1, description="The diversity penalty, from 0 to 1.")
    exploration: float | None = Field(None, ge=0, le=1, description="The share of the list given to random draws.")
    rank_by: Literal["score", "prediction"] | None = Field(None, description="What orders the list.")


class SimilarRequest(ListRequest):
    item: Id
    relation: Relation | None = Field(None, description="The kind of neighbors.")
    fill_similar: bool | None = Field(None, description="Fill a short list with popular items, at similarity 0.")


class RecommendationResponse(BaseModel):
    item: Any
    score: float
    source: str


class NeighborResponse(BaseModel):
    item: Any
    similarity: float


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    model: str
    created: str | None
    run: str | None = Field(description="The name of the nightly run, if the model is part of one.")
    data_date: str | None = Field(description="The end of the training data, if it has dates.")
    behind: bool = Field(description="Whether a newer model fails to load.")
    stale_rules: dict[str, str] = Field(description="The rule files that fail to load, each with the cause.")
