"""A whole-genome polygenic score, and the null models that leave one chromosome out of it. No I/O."""
