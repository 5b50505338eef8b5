"""Single and multiple imputation of missing predictors."""
