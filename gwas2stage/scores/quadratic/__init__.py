"""The quadratic form g'Wg of a mixed model."""
