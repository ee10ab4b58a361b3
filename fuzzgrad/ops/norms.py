"""The norms family."""
