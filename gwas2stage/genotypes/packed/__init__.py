"""Rows of two-bit calls, as compiled kernels address them."""
