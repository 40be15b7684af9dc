"""`scan`: single-variant tests."""
