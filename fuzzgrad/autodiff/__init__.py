"""The built-in reverse-mode tape over NumPy, and its rules."""
