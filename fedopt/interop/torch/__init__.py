"""`TorchModel` and its parts. Importing any module here but `model` imports PyTorch."""
