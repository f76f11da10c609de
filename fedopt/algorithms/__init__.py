"""What the server and the clients compute in a round.

Derive from `FedAvg` or `Algorithm`, and name the class with `register`:

    @algorithms.register("halved")
    class Halved(algorithms.FedAvg):
        def gradient(self, client, params, batch):
            return trees.scale(batch.gradient(params), 0.5)

The methods are shown a `Server`, a `Client` and a `Batch`. A client answers with a `Reply`, and
the server gets all replies combined as `Received`.
"""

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
from fedopt.algorithms.types import Replies, ServerRows, SubModels, class_logits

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
    "Replies",
    "Reply",
    "Server",
    "ServerRows",
    "SubModels",
    "Traffic",
    "class_logits",
    "get",
    "names",
    "register",
]
