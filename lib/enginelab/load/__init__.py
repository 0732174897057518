"""Prompts, schedules and the client that times them."""
