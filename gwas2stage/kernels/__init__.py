"""Blocks of genotypes times null models. No I/O."""
