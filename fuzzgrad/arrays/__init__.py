"""NumPy arrays as inputs: their sizes, domains, styles of values and layouts in memory."""
