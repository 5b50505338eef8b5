"""Regression with a random intercept."""
