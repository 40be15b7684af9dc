"""Python functions to machine code that is cached, and that runs without the GIL."""
