"""Regression formulas: parsed by formulaic, and interpreted without `eval`."""
