"""Programs as typed plain data, and their forms as JSON and as source text."""
