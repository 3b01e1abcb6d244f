"""When each sample is. ``axis.SampleAxis`` knows, and groups, runs and joins ask it."""
