"""Results on disk, in plain formats."""
