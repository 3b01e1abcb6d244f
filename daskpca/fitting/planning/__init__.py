"""Decides how a fit is done, from estimates of its time and memory. Nothing here reads data."""
