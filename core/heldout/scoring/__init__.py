"""From held-out predictions to scores and their intervals."""
