"""The work behind the methods of the estimators, with a file for each group of methods."""
