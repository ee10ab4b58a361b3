"""The losses family."""
