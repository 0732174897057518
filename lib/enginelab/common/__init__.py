"""Errors, text, files and validation. This package imports nothing else of enginelab."""
