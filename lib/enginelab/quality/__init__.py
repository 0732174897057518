"""Checks of an arm's answers against a reference arm. docs/quality.md explains the methods."""
