"""Run directories. They hold raw observations only; docs/run-format.md describes every file."""
