"""From a failing program to the op at fault and the smallest case that shows it."""
