"""Interpreting a result: maps, sampling errors and rotation."""
