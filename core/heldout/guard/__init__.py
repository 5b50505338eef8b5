"""Recognition of copied rows, and of rows that a model has used."""
