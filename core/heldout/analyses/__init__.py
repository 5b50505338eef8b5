"""The analysis contract, and the core's analyses. Each owns its tables and its section."""
