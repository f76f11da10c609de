"""Reads the examples that a trained model is applied to: every one, in order, with no label."""
