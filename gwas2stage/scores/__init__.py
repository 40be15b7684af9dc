"""Blocks of genotypes and null models, to U = g'Pr and V = g'Pg. No I/O."""
