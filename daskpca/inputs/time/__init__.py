"""When each sample is: its period, its group in the year, and joins of two inputs on those."""
