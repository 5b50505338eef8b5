"""The parts of the scikit-learn adapter."""
