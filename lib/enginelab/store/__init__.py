"""Run directories. They hold raw observations only; docs/runs.md describes every file."""
