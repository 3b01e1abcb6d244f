"""A file for each solver, and the parts that they share."""
