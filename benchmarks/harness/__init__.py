"""What times a piece of work: the contenders, their floors, clusters and a slow server."""
