"""The data that the benchmarks generate and store, with its true variances."""
