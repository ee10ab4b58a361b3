"""The one judge: a subject and a case go in, and an outcome comes out. `docs/architecture.md` has its rules."""
