"""Checking a whole library from its own tests. `docs/library.md` is the manual."""
