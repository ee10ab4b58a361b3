"""The spatial family."""
