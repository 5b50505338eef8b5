"""Regression models whose coefficients are given, as in a paper."""
