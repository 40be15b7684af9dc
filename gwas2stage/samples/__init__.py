"""Tables and IDs to a cohort: traits, covariates, groups and relatedness."""
