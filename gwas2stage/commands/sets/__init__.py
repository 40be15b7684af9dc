"""`sets`: tests of windows, genes and other sets of variants."""
