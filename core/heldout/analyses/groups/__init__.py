"""The scores within groups, their differences and their pooled estimates."""
