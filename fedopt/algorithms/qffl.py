from typing import ClassVar

from fedopt import setting, trees, xp
from fedopt.algorithms import Client, FedAvg, Local, Received, Reply, Server, register


@register("qffl")
class QFedAvg(FedAvg):
    """q-FedAvg (Li et al., 2020): the higher a client's loss f before training, the more its say.

    With Δ its update and η its rate, it sends f^q · Δ and h = f^q + q · f^(q − 1) · ‖Δ‖² / η.
    The server divides the aggregate of the first by the mean of h.
    """

    q: float = setting(1.0, "How strongly the worst are favoured; 0 is FedAvg.", at_least=0)

    also_sends: ClassVar[str] = "losses"
    uses_client_loss: ClassVar[bool] = True
    fixed_weighting: ClassVar[str | None] = "uniform"

    def end(self, client: Client, local: Local) -> Reply:
        reply = super().end(client, local)
        loss = client.loss(client.params) + 1e-10
        curvature = xp.divide_no_nan(xp.square(trees.norm(reply.update)), client.lr)
        h = loss**self.q + self.q * loss ** (self.q - 1) * curvature
        return reply._replace(update=trees.scale(reply.update, loss**self.q), means=h)

    def apply(self, server: Server, received: Received) -> Server:
        return server.stepped(trees.scale(received.update, xp.divide_no_nan(1.0, received.means)))
