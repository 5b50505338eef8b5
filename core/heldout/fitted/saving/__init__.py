"""Saved fits: a file of JSON and arrays, from which loading runs no code."""
