"""A `Fit`: its models, coefficients, calibrations and file format."""
