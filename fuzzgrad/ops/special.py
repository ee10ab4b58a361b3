"""The special family."""
