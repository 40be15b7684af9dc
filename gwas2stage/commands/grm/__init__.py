"""`grm`: the genetic relationship matrix."""
