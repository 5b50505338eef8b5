"""The survival outcome type."""
