"""BGEN files."""
