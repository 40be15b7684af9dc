"""The parts of the page. Each module draws the figures and tables of one subject."""
