"""Generated programs as a source of cases: their reference, their modes, blame and edits."""
