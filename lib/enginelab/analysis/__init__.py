"""Statistics, checks and verdicts, all derived from a stored run as it is read."""
