"""Adapters to other libraries. None of those is imported before its adapter is used."""

from fedopt.interop.keras_model import KerasModel
from fedopt.interop.keras_weights import get_keras_weights, set_keras_weights
from fedopt.interop.torch_model import TorchModel

__all__ = ["KerasModel", "TorchModel", "get_keras_weights", "set_keras_weights"]
