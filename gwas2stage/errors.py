"""The errors that a user can mend. Each message is one line that says what to change."""

from importlib.util import find_spec


class InputError(Exception):
    """Bad input or a failed run: exit status 1."""


class UsageError(InputError):
    """Options that are invalid or contradict each other: exit status 2."""


def require(extra: str, module: str) -> None:
    """Stop unless the module that an extra of the package installs is there."""
    if not find_spec(module):
        raise InputError(f"reading {extra.upper()} needs an extra: pip install 'gwas2stage[{extra}]'")
