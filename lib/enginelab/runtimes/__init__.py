"""Ways to run a program. Nothing here knows about engines."""
