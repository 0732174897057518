"""Raw records to tables, checks and verdicts."""
