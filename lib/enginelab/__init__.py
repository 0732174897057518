"""Compare LLM inference engines on equal work."""
