"""Blocks of genotypes times columns of weights, behind one protocol. No I/O."""
