"""What is computed from a normative model: change, deviations and the centile chart."""
