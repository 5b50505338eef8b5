"""Validation on all the rows, by refitting to resamples."""
