"""Fitting learners: folds, refits, calibrators and the reuse guard."""
