"""PLINK 2 filesets."""
