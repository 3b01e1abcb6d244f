"""Pictures of one field: maps, sections, images and rows of values."""
