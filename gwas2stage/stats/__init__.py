"""Sums to tests. No I/O."""
