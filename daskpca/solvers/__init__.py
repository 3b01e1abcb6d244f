"""A file for each solver, the choice among them, and the carrying out of that choice."""
