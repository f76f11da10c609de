from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Params, Tensor, setting, trees, xp
from fedopt.algorithms import Client, FedAvg, Local, Received, Reply, Server, Traffic, register


@register("fedexp")
class FedExP(FedAvg):
    """FedExP (Jhunjhunwala et al., 2023): the more the updates disagree, the longer the step.

    The aggregate Δ is multiplied by max(1, mean ‖Δᵢ‖² / (2(‖Δ‖² + ε))). The model that is scored
    is the mean of the last two, and training goes on from the last.
    """

    epsilon: float = setting(1e-3, "ε; a large one gives FedAvg's step.", at_least=0)

    also_sends: ClassVar[str] = "the norms of updates"
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    def init(self, params: Params) -> Params:
        return params

    def broadcast(self, server: Server) -> Params:
        return server.state

    def begin(self, client: Client) -> Local:
        return Local.starting(client, client.message)

    def end(self, client: Client, local: Local) -> Reply:
        reply = super().end(client.replace(params=client.message), local)
        return reply._replace(means=xp.square(trees.norm(reply.update)))

    def extrapolation(self, received: Received) -> Tensor:
        agreement = 2 * (xp.square(trees.norm(received.update)) + self.epsilon)
        return xp.maximum(xp.divide_no_nan(received.means, agreement), 1.0)

    def apply(self, server: Server, received: Received) -> Server:
        step = trees.scale(received.update, self.extrapolation(received))
        stepped = server.replace(params=server.state).stepped(step)
        middle = trees.scale(trees.add(server.state, stepped.params), 0.5)
        return stepped.replace(params=middle, state=stepped.params)

    def server_metrics(self, server: Server, received: Received) -> Mapping[str, Tensor]:
        return {"extrapolation": self.extrapolation(received)}

    def declared_traffic(self, counted: Traffic) -> Traffic:
        """Only the last model need be sent."""
        return counted._replace(message=0)
