"""Pretrained models. Importing a module of this package imports PyTorch and Transformers."""
