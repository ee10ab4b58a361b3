"""A verdict for one program on one back end."""
