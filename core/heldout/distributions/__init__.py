"""Predictive distributions, vectorized over rows."""
