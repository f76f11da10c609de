from typing import ClassVar

from fedopt import Tree, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Received, Reply, Server, register
from fedopt.optimizers import Optimizer, Transformed


def _bare(optimizer: Optimizer) -> Optimizer:
    return optimizer.inner if isinstance(optimizer, Transformed) else optimizer


@register("fednova")
class FedNova(Algorithm):
    """FedNova (Wang et al., 2020): a client that takes more steps gets no more say.

    Each update is divided by ‖a‖₁, the sum of the factors on its gradients: without momentum,
    the number of steps. The server multiplies the aggregate by the cohort's mean ‖a‖₁.
    """

    also_sends: ClassVar[str] = "step counts"
    weighs_by_size: ClassVar[bool] = True

    def objection(self, client_optimizer: Optimizer, server_optimizer: Optimizer) -> str | None:
        if not _bare(client_optimizer).is_linear:
            return (
                "needs --client_optimizer=sgd or momentum: it normalizes an update that is a "
                "fixed combination of gradients, and other optimizers make none."
            )
        if isinstance(client_optimizer, Transformed) and client_optimizer.transforms.skip_noisy:
            return (
                "divides by the number of steps, so none may be skipped. Drop --client_skip_noisy."
            )
        return None

    def begin(self, client: Client) -> Tree:
        # ‖a‖₁ is how far the optimizer moves one number, at a rate of 1 and a gradient of −1.
        reach = {"reach": xp.zeros([])}
        return FedAvg().begin(client), reach, _bare(client.optimizer).init(reach)

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        training, reach, state = local
        reach, state = _bare(client.optimizer).update({"reach": -xp.ones([])}, state, reach, 1.0)
        return FedAvg().step(client, training, batch), reach, state

    def end(self, client: Client, local: Tree) -> Reply:
        training, reach, _ = local
        reply = FedAvg().end(client, training)
        return reply._replace(update=trees.scale(reply.update, 1 / reach["reach"]), means=reach)

    def apply(self, server: Server, received: Received) -> Server:
        return server.stepped(trees.scale(received.update, received.means["reach"]))
