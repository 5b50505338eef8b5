"""Sample size criteria for each kind of outcome."""
