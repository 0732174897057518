"""Model files: fetching and converting."""
