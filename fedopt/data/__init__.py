"""Clients' examples as NumPy arrays. Nothing here imports TensorFlow."""

from fedopt.data.clients import ClientData, FederatedData, InMemoryClients
from fedopt.data.settings import DataSettings
from fedopt.data.torch_data import from_torch

__all__ = ["ClientData", "DataSettings", "FederatedData", "InMemoryClients", "from_torch"]
