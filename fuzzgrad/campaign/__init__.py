"""Budgets and workers: a search over back ends, modes and dtypes that outlives crashes."""
