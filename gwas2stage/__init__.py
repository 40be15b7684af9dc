"""Quantitative-trait GWAS with a rank-normalised test that holds its level."""

import inspect
from importlib import import_module
from typing import Any

from gwas2stage.commands import COMMANDS, keyword_groups
from gwas2stage.errors import InputError, UsageError
from gwas2stage.options.declare import with_keywords

__version__ = "0.3.0"
__all__ = ["InputError", "Results", "UsageError", *COMMANDS]


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `--help` loads no numeric library."""
    if name == "Results":
        return import_module("gwas2stage.results.finished").Results
    if name not in COMMANDS:
        raise AttributeError(f"module 'gwas2stage' has no attribute {name!r}")
    function = getattr(import_module(f"gwas2stage.commands.{COMMANDS[name].module}"), name)
    if not hasattr(function, "__signature__"):
        function.__signature__ = with_keywords(inspect.signature(function), keyword_groups(name))
    return function


def __dir__() -> list[str]:
    return __all__
