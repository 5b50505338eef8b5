"""Partial effects: the mean prediction as one predictor is varied."""
