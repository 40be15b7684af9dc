"""The packed kernel: exact integer products of two-bit calls and fixed-point weights."""
