"""What is missing from the predictors, and how it was filled."""
