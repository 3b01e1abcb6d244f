"""Arrays that lie in files, and what their stored values mean."""
