"""The description of a dataset's explicit or implicit feedback, which is saved with a model."""

from dataclasses import dataclass, field

from recsys_spark.dataset.feedback.event_kinds import find_event_kind


@dataclass(frozen=True)
class Feedback:
    kind: str  # what weights are derived from: "ratings", "counts" or "binary"
    has_ratings: bool = False  # whether there are ratings to predict; with events, only some pairs have one
    low: float = 0.0  # the bounds of the rating scale
    high: float = 0.0
    event_weights: dict[str, float] = field(default_factory=dict)
    reference_time: float | None = None  # the time that ages count from, or None without timestamps
    half_life: float | None = None  # of the time decay, in days
    is_binary_scale: bool = False  # whether the rating scale has only the levels dislike and like
    has_quantities: bool = False  # whether counts are sales quantities, which are negative for returns
    reversals: dict[str, list[str]] = field(default_factory=dict)  # for a type such as a return, the types it cancels

    @property
    def scale(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def setting_value(self) -> str:
        """The value of the setting `feedback` that gives this kind."""
        return "quantities" if self.has_quantities else self.kind

    @property
    def has_timestamps(self) -> bool:
        return self.reference_time is not None

    @property
    def event_types(self) -> list[str]:
        """The names of the event types. An event's `type` is an index into this list."""
        return sorted(self.event_weights)

    @property
    def has_negative_events(self) -> bool:
        return any(weight < 0 for weight in self.event_weights.values())

    @property
    def default_event(self) -> str | None:
        """The type of a row that states none: the one with the lowest positive weight, such as a view."""
        weights = self.event_weights
        return min(self.event_types, key=lambda name: (weights[name] <= 0, abs(weights[name])), default=None)

    def find_event_type(self, name: str) -> str | None:
        """Return the type that events called `name` count as: their own, one of the same kind, or `default_event`."""
        if name in self.event_weights:
            return name
        kind = find_event_kind(name)
        synonyms = (event_type for event_type in self.event_types if kind and find_event_kind(event_type) == kind)
        return next(synonyms, self.default_event)

    def is_ignored_event(self, name: str) -> bool:
        """Return whether `name` shows no interest, such as a removal, and this feedback has no type of its kind."""
        kind = find_event_kind(name)
        return kind is not None and kind.weight <= 0 and find_event_kind(self.find_event_type(name) or "") != kind

    def is_positive_event(self, name: str) -> bool:
        return not self.is_ignored_event(name) and self.event_weights.get(self.find_event_type(name) or "", 1) > 0
