"""The flow of rows, and their characteristics."""
