"""When each sample is. ``axis.SampleAxis`` works that out for groups, runs and joins."""
