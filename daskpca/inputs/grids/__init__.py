"""Where each feature is: grids, the areas of their cells, and matching one grid to another."""
