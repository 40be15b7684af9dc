"""What a table's columns mean: traits, covariates, groups and missing values."""
