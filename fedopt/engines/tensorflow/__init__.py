"""Rounds as TensorFlow graphs. Importing a module of this package imports TensorFlow."""
