"""Clients' examples as NumPy arrays. Nothing here imports TensorFlow."""

from fedopt.data.clients import ClientData, FederatedData, InMemoryClients
from fedopt.data.settings import DataSettings
from fedopt.data.torch_data import TorchData, from_torch

__all__ = [
    "ClientData",
    "DataSettings",
    "FederatedData",
    "InMemoryClients",
    "TorchData",
    "from_torch",
]
