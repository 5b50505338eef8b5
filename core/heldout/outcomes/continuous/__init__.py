"""The continuous outcome type."""
