"""Seeds, workers, replicates and checkpoints."""
