"""What each input must and may contain."""

from dataclasses import dataclass

EVENT_ROLES = ("rating", "event", "timestamp")


@dataclass(frozen=True)
class InputSpec:
    """The rules for one input. A role is a standard column name, such as "user"."""

    purpose: str  # the name of its flag or argument
    required_roles: tuple[str, ...]
    optional_roles: tuple[str, ...] = ()
    may_be_empty: bool = False
    allows_guests: bool = False  # whether a row may lack a user id
    has_features: bool = False  # whether all its other columns are read as features
    is_training_log: bool = False  # whether column settings name its columns; other inputs merely prefer those names
    requires_filter_columns: bool = False  # whether it must have the columns that `where` names

    @property
    def has_events(self) -> bool:
        return "event" in self.optional_roles

    @property
    def has_one_id_column(self) -> bool:
        """Whether a column called `id` can only mean its first role."""
        return not {"user", "item"} <= set(self.required_roles)


PAIR = ("user", "item")
INPUT_SPECS = {
    spec.purpose: spec
    for spec in (
        InputSpec("ratings", PAIR, EVENT_ROLES, allows_guests=True, is_training_log=True, requires_filter_columns=True),
        InputSpec("recent", PAIR, EVENT_ROLES, may_be_empty=True, allows_guests=True, requires_filter_columns=True),
        InputSpec("test", PAIR, EVENT_ROLES, allows_guests=True),
        InputSpec("history", PAIR, EVENT_ROLES),
        InputSpec("items", ("item",), has_features=True),
        InputSpec("user_attributes", ("user",), has_features=True),
        InputSpec("pairs", PAIR),
        InputSpec("lists", PAIR, ("rank", "score")),
        InputSpec("users", ("user",)),
        InputSpec("for", ("item",)),
        InputSpec("candidates", ("item",), ("user",)),
        InputSpec("exclude", ("item",), ("user",), may_be_empty=True),
        InputSpec("exclude_users", ("user",), may_be_empty=True),
        InputSpec("boost", ("item", "boost"), may_be_empty=True),
    )
}
