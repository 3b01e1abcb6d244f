"""From the chunks of a source to tiles, and from tiles to a summary."""
