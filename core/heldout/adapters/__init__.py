"""Functions, fixed rules and scikit-learn estimators as plugins."""
