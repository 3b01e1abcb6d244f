"""The fitted mathematics: what a fit leaves, and all that is computed from it."""
