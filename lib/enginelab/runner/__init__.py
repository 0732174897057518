"""The measuring side: launch each arm, send its load, and store what happened."""
