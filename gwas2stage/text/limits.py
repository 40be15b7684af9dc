"""Limits on input, set well above real use. docs/inputs.md states them."""

MAX_COVARIATE_COLUMNS = 2_000
MAX_TRAITS = 50_000
MAX_LINE_LENGTH = 16_000_000
MAX_MAGNITUDE = 1e100  # Sums of squares of larger numbers could overflow.
