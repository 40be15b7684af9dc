"""`export`: results as text for other tools."""
