"""The built-in plugins. Like third-party plugins, they import only heldout's public API."""
