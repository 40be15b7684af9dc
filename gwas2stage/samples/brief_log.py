"""A log that stays short when thousands of traits each have something to say."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gwas2stage.progress import log

_MOST_ALIKE = 20


@contextmanager
def brief_log() -> Iterator[None]:
    """Show the first few messages from each line of code, and then count the rest."""
    counts = Counter[tuple[str, int]]()
    last: dict[tuple[str, int], logging.LogRecord] = {}

    def is_early(record: logging.LogRecord) -> bool:
        counts[place := (record.pathname, record.lineno)] += 1
        last[place] = record
        return counts[place] <= _MOST_ALIKE

    log.addFilter(is_early)
    try:
        yield
    finally:
        log.removeFilter(is_early)
        for place, record in last.items():
            if (more := counts[place] - _MOST_ALIKE) > 0:
                log.log(record.levelno, f"{more:,} more messages like this last one: {record.getMessage()}")
