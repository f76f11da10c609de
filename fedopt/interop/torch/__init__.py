"""The parts of `TorchModel`. Importing a module of this package imports PyTorch."""
