"""Work on plain arrays: tiles, moments, folds and linear algebra."""
