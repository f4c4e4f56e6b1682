"""The one caching mechanism. A cached value belongs to an object, and is freed with it.

Values for one request belong to its `Request` and `ScoringContext`, and values for all requests to the model.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import Lock
from typing import Any, TypeVar, cast

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


class Cache:
    """Values by key. Each is computed once, by the first thread that asks for it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """Return the value of `key`. If there is none, store `compute(*arguments)` first."""
        if key not in self._values:
            with self._locks.setdefault(key, Lock()):
                if key not in self._values:
                    self._values[key] = compute(*arguments)
        return self._values[key]

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def __getstate__(self) -> dict[str, Any]:
        return {"_values": self._values, "_locks": {}}


class Cacheable:
    """The base class of objects that own a `Cache`. Neither `pickle` nor `dataclasses.replace` copies the cache."""

    @property
    def cached_values(self) -> Cache:
        return self.__dict__.get("_cache") or self.__dict__.setdefault("_cache", Cache())

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self).copy()  # `pickle` would fail if another thread added the cache while it iterates.
        state.pop("_cache", None)
        return state


def cached(method: Method) -> Method:
    """Store the results of `method`, by its positional arguments, in the cache of its first argument."""

    name = f"{method.__module__}.{method.__qualname__}"

    @wraps(method)
    def wrapper(owner: Cacheable, *arguments: Hashable) -> Any:
        return owner.cached_values.get_or_compute((name, arguments), method, owner, *arguments)

    return cast(Method, wrapper)
