"""What the server and the clients compute in a round."""

from fedopt.algorithms.base import (
    Algorithm,
    Batch,
    Client,
    Exchange,
    Forward,
    Received,
    Reply,
    Server,
    Traffic,
    registry,
)
from fedopt.algorithms.fedavg import FedAvg, Local

get = registry.get
names = registry.names
register = registry.register

__all__ = [
    "Algorithm",
    "Batch",
    "Client",
    "Exchange",
    "FedAvg",
    "Forward",
    "Local",
    "Received",
    "Reply",
    "Server",
    "Traffic",
    "get",
    "names",
    "register",
]
