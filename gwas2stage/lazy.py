"""Attributes that are computed when they are first asked for, in any thread."""

import threading
from functools import cached_property  # noqa: TID251
from typing import Any, TypeVar, overload

Value = TypeVar("Value")
_computing: dict[tuple[int, str], threading.Lock] = {}


class lazy(cached_property[Value]):
    """A `cached_property` for which only those threads wait that want it of the same object.

    Python 3.11's own has one lock for all objects, so a pool of threads would fit one trait at a time.
    """

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Any: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        values, name = vars(instance), str(self.attrname)
        with _computing.setdefault((id(instance), name), threading.Lock()):
            try:
                if name not in values:
                    values[name] = self.func(instance)
            finally:
                _computing.pop((id(instance), name), None)
        return values[name]
