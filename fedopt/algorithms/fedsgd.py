from typing import ClassVar

from fedopt import Params, trees
from fedopt.algorithms import Algorithm, Batch, Client, Reply, register


def add_share(total: Params, client: Client, batch: Batch) -> Params:
    """Adds a batch's part of the client's full gradient at the server's weights."""
    return trees.add(total, trees.scale(batch.gradient(client.params), batch.rows / client.rows))


@register("fedsgd")
class FedSGD(Algorithm):
    """FedSGD (McMahan et al., 2017): clients send their full gradient, and take no step."""

    uses_client_optimizer: ClassVar[bool] = False
    takes_local_steps: ClassVar[bool] = False

    def begin(self, client: Client) -> Params:
        return trees.zeros_like(client.params)

    def step(self, client: Client, local: Params, batch: Batch) -> Params:
        return add_share(local, client, batch)

    def end(self, client: Client, local: Params) -> Reply:
        return Reply(update=local)
