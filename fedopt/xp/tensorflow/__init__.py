"""`xp` on TensorFlow. Importing this package imports TensorFlow."""

from fedopt.backend import import_tensorflow

tf = import_tensorflow()
