"""Single files at a URL, which libraries open as if they were local, and read by byte range."""
