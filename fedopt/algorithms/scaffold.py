from typing import ClassVar

from fedopt import Params, Tree, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Received, Reply, Server, register


@register("scaffold")
class Scaffold(Algorithm):
    """SCAFFOLD (Karimireddy et al., 2020): clients step along g − cᵢ + c, and so do not drift.

    cᵢ is the mean of a client's gradients in its last round, which with plain SGD is the paper's
    option II. c is the population's mean of cᵢ, weighted as the updates are.
    """

    also_sends: ClassVar[str] = "control variates"

    def init(self, params: Params) -> Tree:
        """The sum of `_share` over the population."""
        return self._share(self.init_memory(params))

    def init_memory(self, params: Params) -> Tree:
        return {"control": trees.zeros_like(params), "weight": xp.zeros([])}

    def _share(self, memory: Tree) -> Tree:
        return {
            "control": trees.scale(memory["control"], memory["weight"]),
            "weight": xp.astype(memory["weight"], xp.float64),
            "seen": xp.astype(memory["weight"] > 0, xp.float64),
        }

    def broadcast(self, server: Server) -> Tree:
        total = server.state
        # A client that has not yet taken part has cᵢ = 0, and counts as one of average weight.
        share = xp.divide_no_nan(total["seen"], total["weight"] * server.population)
        return trees.scale(total["control"], xp.astype(share, xp.float32))

    def begin(self, client: Client) -> Tree:
        return FedAvg().begin(client), trees.zeros_like(client.params)

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        training, gradient_sum = local
        grads = batch.gradient(training.params)
        correction = trees.subtract(client.message, client.memory["control"])
        return training.stepped(client, trees.add(grads, correction)), trees.add(
            gradient_sum, grads
        )

    def end(self, client: Client, local: Tree) -> Reply:
        training, gradient_sum = local
        memory = {
            "control": trees.scale(gradient_sum, 1 / client.steps),
            "weight": client.weight,
        }
        change = trees.subtract(self._share(memory), self._share(client.memory))
        return FedAvg().end(client, training)._replace(sums=change, memory=memory)

    def apply(self, server: Server, received: Received) -> Server:
        return server.stepped(received.update).replace(state=trees.add(server.state, received.sums))
