"""The scores of each learner, and their paired differences."""
