"""Quantitative-trait GWAS with a rank-normalised test that holds its level."""

import errno
import inspect
from functools import cache, wraps
from importlib import import_module
from typing import Any

from gwas2stage.commands import COMMANDS, keyword_groups
from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.declare import with_keywords

__version__ = "0.3.0"
__all__ = ["InputError", "Results", "UsageError", *COMMANDS]


@cache
def _command(name: str) -> Any:
    function = getattr(import_module(f"gwas2stage.commands.{COMMANDS[name].module}"), name)

    @wraps(function)
    def command(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except OSError as error:  # A file that is missing or cannot be written is the user's to mend.
            if error.errno == errno.ENOMEM:
                raise
            raise InputError(f"{error.filename}: {error.strerror}" if error.filename else error) from error

    command.__signature__ = with_keywords(inspect.signature(function), keyword_groups(name))  # type: ignore[attr-defined]
    return command


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `--help` loads no numeric library."""
    if name == "Results":
        return import_module("gwas2stage.results.finished").Results
    if name not in COMMANDS:
        raise AttributeError(f"module 'gwas2stage' has no attribute {name!r}")
    return _command(name)


def __dir__() -> list[str]:
    return __all__
