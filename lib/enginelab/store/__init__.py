"""The run directory, where measuring and analysis meet. See docs/run-format.md."""
