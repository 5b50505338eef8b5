"""Hook specifications, entry points, option validation, and the resolution of specifications."""
