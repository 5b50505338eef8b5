"""The ROC, calibration and decision curves, and the other figures of the predictions."""
