"""Proof that the checks can fail: corrupted gradients are rejected, and corrupted rules are blamed."""
