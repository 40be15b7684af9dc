"""`merge`: the shards of one run, or several finished runs, become one result."""
