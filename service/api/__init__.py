"""The HTTP routes: thin callers of the engine."""
