"""What threads share: a stream of work, and attributes that are computed when first asked for."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property  # noqa: TID251
from typing import Any, TypeVar, overload

InOrder = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
Value = TypeVar("Value")
_computing: dict[tuple[int, str], threading.Lock] = {}


@contextmanager
def shared_map(threads: int | None = None) -> Iterator[InOrder]:
    """Give a `map` whose calls run in a pool, a few ahead of their use, so that memory stays flat.

    By default it has the threads that `thread_limit` allows.
    """
    import pyarrow as pa  # `--help` does without it.

    threads = threads or pa.cpu_count()

    def in_order(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        ahead = deque[Future[Any]]()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        yield in_order if threads > 1 else map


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
