"""Fills scattered gaps, and chooses how many components to fill them from."""
