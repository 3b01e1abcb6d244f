"""The formats of an output: how each is written and read, and recognised as unchanged."""
