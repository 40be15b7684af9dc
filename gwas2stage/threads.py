"""Work on a stream of pieces, shared among threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

InOrder = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def shared_map(threads: int | None = None) -> Iterator[InOrder]:
    """Give a `map` whose calls run in a pool, a few ahead of their use, so that memory stays flat.

    By default it has the threads that `thread_limit` allows.
    """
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
