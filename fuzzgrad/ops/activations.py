"""The activations family."""
