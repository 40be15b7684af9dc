"""A reader for each genotype format, behind one interface."""
