"""From an arm to a running server: the engine's facts joined to a runtime."""
