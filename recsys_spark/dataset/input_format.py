"""How the training interactions were written. It is saved with a model, so that later inputs are read alike."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TimeFormat:
    """The meaning of the values in a timestamp column."""

    # What a number counts: "epoch" for Unix time in any unit, "spreadsheet" days, "days" from any start, or "orders".
    counter: str = "epoch"
    origin: float = 0.0  # Except for "epoch", a number stands for (number − origin) · step seconds.
    step: float = 1.0
    date_order: str | None = None  # of a date such as 03/04/2026
    time_zone: str | None = None  # of a date without a zone

    @property
    def has_dates(self) -> bool:
        """Whether the values are points in calendar time."""
        return self.counter in ("epoch", "spreadsheet")

    @property
    def has_durations(self) -> bool:
        """Whether the difference of two values is an elapsed time. Order numbers give only a sequence."""
        return self.counter != "orders"


@dataclass(frozen=True)
class InputFormat:
    columns: dict[str, str] = field(default_factory=dict)  # the column of each role
    catalog_column: str | None = None  # the column of item ids in the item table
    guest_ids: list[str] = field(default_factory=list)  # the user ids that stand for all guests, as text
    time_format: TimeFormat = TimeFormat()
