"""What helps to interpret a model: tests of significance, likelihoods, maps and rotations."""
