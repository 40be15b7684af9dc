"""Relationship matrices in other programs' formats, and what fitting them will cost."""
