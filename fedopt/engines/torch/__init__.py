"""Rounds in PyTorch's eager mode. Importing a module of this package imports PyTorch."""
