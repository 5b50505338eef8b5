"""The binary outcome type."""
