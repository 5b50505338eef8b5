"""The nomogram of an additive regression."""
