"""Null models. No I/O."""
