"""Tests of each predictor of a regression."""
