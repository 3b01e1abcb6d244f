"""Keeps what was read, in memory or in a scratch file, so that the source is read once."""
