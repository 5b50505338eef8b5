"""Folds and partitions."""
