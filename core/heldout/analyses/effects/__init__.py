"""The effect of an exposure, by outcome regression."""
