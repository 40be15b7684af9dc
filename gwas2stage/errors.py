"""The errors that a user can mend. Each message is one line that says what to change."""


class InputError(Exception):
    """Bad input or a failed run: exit status 1."""


class UsageError(InputError):
    """Options that are invalid or contradict each other: exit status 2."""
