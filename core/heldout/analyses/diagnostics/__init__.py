"""The four tables of each learner, and the findings of miscalibration."""
