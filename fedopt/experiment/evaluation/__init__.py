"""Scores a run's models, and judges whether it has diverged."""
