"""The search over an arm's settings. `runner/kinds/tuning.py` runs it."""
