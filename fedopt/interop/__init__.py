"""Adapters to other libraries. None of those is imported before its adapter is used."""

from fedopt.interop.keras.model import KerasModel
from fedopt.interop.keras.weights import get_keras_weights, set_keras_weights
from fedopt.interop.torch.model import TorchModel

__all__ = ["KerasModel", "TorchModel", "get_keras_weights", "set_keras_weights"]
