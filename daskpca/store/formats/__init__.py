"""The formats of an output: how each is written, read, and known again as untouched."""
