"""Rounds across machines. Importing this package does not import Ray."""
