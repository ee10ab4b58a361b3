"""Findings on disk, one JSON file each. `docs/corpus.md` describes the format."""
