"""Backward selection and uniform shrinkage of a regression."""
