"""Settings shared by the property-based plugin tests."""

from hypothesis import settings

QUICK_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=25)
