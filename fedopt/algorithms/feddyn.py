from typing import ClassVar

from fedopt import Params, setting, trees
from fedopt.algorithms import (
    Batch,
    Client,
    FedAvg,
    Local,
    Received,
    Reply,
    Server,
    Traffic,
    register,
)


@register("feddyn")
class FedDyn(FedAvg):
    """FedDyn (Acar et al., 2021): clients step along g + α(w − w₀ + dᵢ), and so agree in the end.

    dᵢ is the sum of all of a client's moves, and h is the population's mean of dᵢ. The model that
    is scored is the mean of the clients' models. They start from that plus h, which is w₀.
    """

    alpha: float = setting(0.01, "α, the strength of the correction.", at_least=0)

    fixed_weighting: ClassVar[str | None] = "uniform"

    def init(self, params: Params) -> Params:
        return trees.zeros_like(params)

    def init_memory(self, params: Params) -> Params:
        return trees.zeros_like(params)

    def broadcast(self, server: Server) -> Params:
        return trees.add(server.params, server.state)

    def begin(self, client: Client) -> Local:
        return Local.starting(client, client.message)

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        pull = trees.add(trees.subtract(params, client.message), client.memory)
        return trees.add(batch.gradient(params), trees.scale(pull, self.alpha))

    def end(self, client: Client, local: Local) -> Reply:
        reply = super().end(client.replace(params=client.message), local)
        return reply._replace(memory=trees.subtract(client.memory, reply.update))

    def apply(self, server: Server, received: Received) -> Server:
        share = received.clients / server.population
        h = trees.subtract(server.state, trees.scale(received.update, share))
        return server.replace(params=self.broadcast(server), state=h).stepped(received.update)

    def declared_traffic(self, counted: Traffic) -> Traffic:
        """Only w₀ need be sent."""
        return counted._replace(message=0)
