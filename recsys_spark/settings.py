"""The settings that all models share. Each model's hyperparameters are defined in its own module."""

import codecs
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar, Union

import numpy as np
import Stemmer
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from typing_extensions import Self

Objective = Literal["rating", "ranking"]
OBJECTIVES: tuple[Objective, ...] = ("rating", "ranking")
Side = Literal["users", "items"]
SIDES: tuple[Side, ...] = ("users", "items")
DEFAULT_ROW_BYTES = 512  # a row's profile, top-k buffer and list, unless the model estimates more
DEFAULT_LIST_LENGTH = 10
MAX_LIST_LENGTH = 10_000
MAX_EVENT_TYPES = 32

LANGUAGES = ("auto", "none", *(name for name in Stemmer.algorithms() if "porter" not in name))
Language = Annotated[Literal[LANGUAGES], BeforeValidator(lambda name: str(name).lower())]  # type: ignore[valid-type]
PositiveInt = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
Exponent = Annotated[float, Field(ge=0, le=2)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
ColumnName = Annotated[str, BeforeValidator(str)] | None
Timestamp = Annotated[datetime, BeforeValidator(lambda timestamp: _expand_compact_date(timestamp))] | None
EventName = Annotated[str, BeforeValidator(lambda name: str(name).strip().lower())]
EventNames = Annotated[
    list[EventName],
    BeforeValidator(lambda names: [] if names == "none" else [names] if isinstance(names, str) else names),
]
Separator = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda separator: "\t" if separator in ("tab", "\\t") else separator)
]

T = TypeVar("T")
Purpose = Literal[
    "ratings",
    "items",
    "pairs",
    "candidates",
    "exclude",
    "exclude_users",
    "users",
    "history",
    "test",
    "recent",
    "boost",
    "for",
    "user_attributes",
    "lists",
]
ForEach = Union[dict[Purpose, T], T, None]  # noqa: UP007 - for all inputs, or by input
FILE_SETTINGS = ("separator", "header", "encoding", "sheet")


def define_setting(default: Any, description: str) -> Any:
    """Return a pydantic field with `default` and the user-facing `description`."""
    return Field(default, description=description)


def _expand_compact_date(timestamp: Any) -> Any:
    """Convert a YYYYMMDD value to an ISO date, as timestamp columns do. Return others unchanged."""
    digits = str(timestamp)
    return f"{digits[:4]}-{digits[4:6]}-{digits[6:]}" if len(digits) == 8 and digits.isdigit() else timestamp


def _normalize_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("use a name such as utf-8, utf-16 or cp1252") from None


class FileSettings(NamedTuple):
    """The format settings that the user specified for one input file."""

    id_columns: tuple[str | None, ...]
    separator: Any
    header: Any
    encoding: Any
    sheet: Any


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NumberRange(Section):
    """A filter on a numeric column. Both bounds are included."""

    min: float | None = None
    max: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.bounds[0] > self.bounds[1]:
            raise ValueError("min exceeds max")
        return self


def _parse_filter(condition: Any) -> Any:
    """Return a mapping as a `NumberRange`, whose errors then come first, and a single value as a list."""
    if isinstance(condition, Mapping | NumberRange):
        return NumberRange.model_validate(condition)
    values = list(condition) if isinstance(condition, Iterable) and not isinstance(condition, str) else [condition]
    return [value.item() if isinstance(value, np.generic) else value for value in values]


Filter = Annotated[list[str | bool | int | float] | NumberRange, BeforeValidator(_parse_filter)]
CategoryLimit = PositiveInt | Annotated[dict[str, PositiveInt], Field(min_length=1, max_length=1)]
Relation = Literal["substitutes", "complements"]


class ModelSettings(Section):
    """The hyperparameters of one model, and the values derived from them alone."""

    by_objective: ClassVar[dict[Objective, dict[str, Any]]] = {}  # default overrides for each objective
    ranges: ClassVar[dict[str, Any]] = {}  # search space of `tune`: (min, max), or a list of values
    # Whether equal settings produce the same fitted model for both objectives.
    shares_model_across_objectives: ClassVar[bool] = False

    def estimate_row_bytes(self, side: Side) -> int:
        """Return the bytes that one row of `side` needs in addition to its interactions."""
        return DEFAULT_ROW_BYTES

    def list_unused_settings(self) -> tuple[str, ...]:
        """Return the names of the settings that have no effect, given the values of the others."""
        return ()

    def list_alternatives(self, user_count: int, item_count: int) -> list[Self]:
        """Return the candidate settings to compare on the validation set. Without one, the first is used."""
        return [self]

    def expand_auto(self, name: str, values: Iterable[Any]) -> list[Self]:
        """Return a copy for each of `values` if the setting `name` is `auto`, and otherwise only `self`."""
        return [self.model_copy(update={name: value}) for value in values] if getattr(self, name) == "auto" else [self]


class InputSettings(Section):
    """Settings for reading the input tables."""

    bad_rows: Fraction = define_setting(0.0, "The maximum fraction of an input's rows that may be skipped as invalid.")
    allow_unmatched: bool = define_setting(
        False, "Accept items, candidates or exclusions whose ids do not match those of the interactions."
    )
    separator: ForEach[Separator] = define_setting(None, "The field delimiter of a CSV file; `tab` for a tab.")
    header: ForEach[bool] = define_setting(None, "Whether a CSV file has a header row.")
    encoding: ForEach[Annotated[str, AfterValidator(_normalize_encoding)]] = define_setting(
        None, "The character encoding of a CSV file, such as `cp1250`."
    )
    sheet: ForEach[ColumnName] = define_setting(None, "The worksheet to read from a workbook.")
    decimal: Literal[".", ","] | None = define_setting(
        None, "The decimal separator of numbers that are stored as text."
    )
    date_order: Literal["day-first", "month-first"] | None = define_setting(
        None, "The field order of an ambiguous date such as 03/04/2026."
    )
    user_column: ColumnName = define_setting(None, "The column of user ids, by name or by 1-based index.")
    item_column: ColumnName = define_setting(None, "The column of item ids.")
    rating_column: ColumnName = define_setting(None, "The column of ratings or counts; `none` ignores it.")
    event_column: ColumnName = define_setting(None, "The column of event types; `none` ignores it.")
    status_column: ColumnName = define_setting(None, "The column that marks returns; `none` ignores it.")
    category_column: ColumnName = define_setting(None, "The item column that holds the categories for `per_category`.")
    where: str | None = define_setting(
        None, "Read only rows that satisfy this Spark SQL condition, such as `price > 0`."
    )
    since: Timestamp = define_setting(
        None, "Read only rows from this timestamp on. A date means the start of that day."
    )
    until: Timestamp = define_setting(None, "Read only rows up to this timestamp. A date means the start of that day.")
    timestamp_column: ColumnName = define_setting(None, "The column of timestamps; `none` ignores it.")

    def get_file_settings(self, purpose: str) -> FileSettings:
        """Return the format settings of the input `purpose`, such as "ratings"."""
        values = (getattr(self, name) for name in FILE_SETTINGS)
        file_values = (value.get(purpose) if isinstance(value, dict) else value for value in values)
        return FileSettings((self.user_column, self.item_column), *file_values)


class StudySettings(Section):
    """Settings of `evaluate` and `tune`."""

    test_share: Annotated[float, Field(gt=0, lt=1)] = define_setting(
        0.2, "The fraction of rows, items or users in the test set."
    )
    last_k: PositiveInt = define_setting(
        1, "The number of each user's latest rows in the test set of the split `last`."
    )
    relevant: float | EventNames | None = define_setting(
        None, "The minimum rating, or the event types, that make a test item relevant."
    )
    allow_test_overlap: bool = define_setting(False, "Accept a `test` table whose rows appear to be training rows.")
    time_budget: PositiveFloat = define_setting(600.0, "The time in seconds after which `tune` starts no new trial.")


class NightlySettings(Section):
    """Settings of `nightly`."""

    stale_days: PositiveFloat = define_setting(
        2.0, "A nightly run fails if the last day with regular traffic is more days ago, beyond the log's usual gaps."
    )
    shrink_tolerance: Fraction = define_setting(
        0.1, "A nightly run fails if the input's row count fell by a larger fraction."
    )
    quality_tolerance: Fraction = define_setting(
        0.2, "A nightly run fails if nDCG fell by a larger fraction, and by more than the sampling error."
    )
    fallback_tolerance: Fraction = define_setting(
        0.05, "A nightly run fails if the fraction of fallback rows rose by more."
    )
    guest_tolerance: Fraction = define_setting(0.1, "A nightly run fails if the fraction of guest rows rose by more.")
    list_tolerance: Fraction = define_setting(
        0.2,
        "A nightly run fails if the users served, the mean list length or the candidate coverage fell by a larger "
        "fraction.",
    )
    coverage_tolerance: Fraction = define_setting(
        0.5, "A nightly run fails if the number of distinct recommended items fell by a larger fraction."
    )
    min_list_share: Fraction = define_setting(
        0.5,
        "A nightly run fails if the users served or the mean list length are a smaller fraction of what the log "
        "permits.",
    )
    min_candidate_coverage: Fraction = define_setting(
        0.2,
        "A nightly run fails if the items of `candidates` have a smaller fraction of the last 30 days' interactions.",
    )
    keep: PositiveInt = define_setting(3, "The number of completed nightly runs that are retained on disk.")


class RunSettings(NightlySettings, StudySettings, InputSettings):
    """Settings that can change in each run, also on a saved model."""

    seed: int = define_setting(0, "The seed of all random sampling.")
    memory_budget: Annotated[ByteSize, Field(ge=1024)] = define_setting(
        512 * 2**20, "The memory that a task may use for one block, such as `512MiB`."
    )
    engine: Literal["auto", "spark", "memory"] = define_setting(
        "auto", "The execution engine; `auto` uses memory for data that fits the machine, and Spark beyond."
    )
    rank_by: Literal["score", "prediction"] = define_setting(
        "score", "Sort lists by ranking score or by predicted rating."
    )
    seen: Literal["all", "auto"] | EventNames = define_setting(
        "all",
        "The event types that exclude an item from the user's list; `[]` for none. `auto` decides from the log's "
        "repeats, and is the default of the model `auto`.",
    )
    filters: Annotated[dict[str, Filter], BeforeValidator(lambda filters: filters or {})] = define_setting(
        {}, 'Conditions on catalog columns, such as `{brand = ["bosch"], price = {min = 20, max = 100}}`.'
    )
    per_category: CategoryLimit | None = define_setting(
        None, "The maximum number of items of one category in a list. `{brand = 2}` limits by that catalog column."
    )
    offset: Annotated[int, Field(ge=0, le=MAX_LIST_LENGTH)] = define_setting(
        0, "The number of leading entries to skip in each list, for paging."
    )
    relation: Relation | None = define_setting(
        None,
        "The kind of similar items. The default is `substitutes` for ensembles, and else the model's own similarity.",
    )
    fill_similar: bool = define_setting(False, "Pad lists of similar items with popular items, at similarity 0.")
    variety: Fraction = define_setting(
        0.0, "Diversity: the fraction of its score that an item loses if an identical item ranks higher in the list."
    )
    reasons: Annotated[int, Field(ge=0, le=100)] = define_setting(
        0, "The number of top reasons that are written for each recommendation."
    )
    exploration: Fraction = define_setting(
        0.0, "The fraction of each list's positions that get seeded random samples from outside the top 10."
    )


class Settings(RunSettings):
    """All shared settings, including those that are fixed at training time."""

    objective: Literal["rating", "ranking", "both"] = define_setting(
        "both", "Train for rating prediction, for ranking, or for both."
    )
    feedback: Literal["auto", "ratings", "counts", "quantities", "binary"] = define_setting(
        "auto", "The feedback type: explicit `ratings`, or implicit feedback as `counts`, `quantities` or `binary`."
    )
    scale: tuple[float, float] | None = define_setting(
        None, "The minimum and maximum rating; by default, those in the data."
    )
    events: dict[EventName, float] = Field(
        {},
        max_length=MAX_EVENT_TYPES,
        description="Weights that override the defaults of event types, such as `{view = 1, purchase = 20}`.",
    )
    half_life: PositiveFloat | None = define_setting(
        None, "The half-life of the time decay of an interaction's weight, in days."
    )
    validation: Literal["time", "last", "random"] = define_setting(
        "time",
        "The validation set on which hyperparameters are selected, if there are timestamps: the end of the log, each "
        "user's last event, or random events. `evaluate` sets it to match its split.",
    )
    longest_history: PositiveInt | Literal["auto", "all"] = define_setting(
        "auto",
        "Neighbor models subsample a longer history, such as a bot's, to this length; `auto` is 20 times the mean, and "
        "at least 2,500.",
    )
    text_columns: list[str] | None = define_setting(
        None, "The item columns that are read as text; by default, all that contain text."
    )
    encoder: str | None = define_setting(
        None, "A pretrained model that embeds the item text: its name on Hugging Face, or its directory."
    )
    list_columns: dict[str, str] = define_setting(
        {}, 'The separator of each list column, such as `{tags = ";"}`; `""` for prose.'
    )
    list_weight: PositiveFloat = define_setting(
        3.0, "The weight of a value in a list column, relative to a word of prose; ignored with `language=none`."
    )
    language: Language | dict[str, Language] = define_setting(
        "auto", "The language of the stemmer and stop words, for all columns or for each."
    )

    @property
    def objectives(self) -> list[Objective]:
        return [objective for objective in OBJECTIVES if self.objective in (objective, "both")]

    @property
    def allows_repeats(self) -> bool:
        """Whether recommendation lists are produced and may contain items of the user's history."""
        return self.seen != "all" and self.objective != "rating"

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("write it as [lowest, highest]")
        return scale
