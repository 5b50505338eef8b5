"""The learners, their training losses, and the coefficients of their final fits."""
