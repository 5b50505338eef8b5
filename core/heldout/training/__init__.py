"""Fitting a learner: once, in each fold, and in each replicate."""
