"""Quantitative-trait GWAS under every two-stage rank-normalisation approach, in one pass."""

from importlib import import_module
from typing import Any

from gwas2stage.errors import InputError, UsageError

__version__ = "0.2.0"

# Imported on first use, so that `--help` loads no numeric library.
_HOMES = {
    "Results": "results.finished",
    **{name: f"commands.{name}" for name in ("fit", "merge")},
    **{
        name: f"commands.{name}.command"
        for name in ("scan", "sets", "submit", "grm", "export", "simulate", "report")
    },
}
__all__ = ["InputError", "UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gwas2stage' has no attribute {name!r}")
    return getattr(import_module(f"gwas2stage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
