"""Plans a fit and carries it out: keeps the data, prepares it, and runs a solver."""
