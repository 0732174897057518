"""The measuring process: launches each arm, sweeps it and stores what it saw."""
