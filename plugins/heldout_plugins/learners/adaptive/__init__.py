"""Learners that choose their own complexity by cross-validation within the training rows."""
