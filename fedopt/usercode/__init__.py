"""Digests of the user's code, which make it part of a run's identity."""
