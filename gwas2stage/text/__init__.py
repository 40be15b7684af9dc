"""Delimited and Parquet tables, as users save them."""
