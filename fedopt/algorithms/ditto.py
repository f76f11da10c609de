from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Params, Tree, setting, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Local, Reply, register


@register("ditto")
class Ditto(Algorithm):
    """Ditto (Li et al., 2021): FedAvg, beside a personal model u that steps along g + λ(u − w₀).

    u begins as the first shared model, and is never sent. A client that has not yet trained is
    scored with the shared model.
    """

    strength: float = setting(
        1.0, "λ, the pull of u towards the shared model.", at_least=0, flag="ditto_lambda"
    )

    memory_shapes_update: ClassVar[bool] = False
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    def init_memory(self, params: Params) -> Tree:
        return {"params": params, "has_trained": xp.asarray(False)}

    def begin(self, client: Client) -> Tree:
        return FedAvg().begin(client), Local.starting(client, client.memory["params"])

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        shared, own = local
        shared = FedAvg().step(client, shared, batch)
        pull = trees.scale(trees.subtract(own.params, client.params), self.strength)
        return shared, own.stepped(client, trees.add(batch.gradient(own.params), pull))

    def end(self, client: Client, local: Tree) -> Reply:
        shared, own = local
        memory = {"params": own.params, "has_trained": xp.asarray(True)}
        return FedAvg().end(client, shared)._replace(memory=memory)

    def scored_params(self, client: Client) -> Params:
        return trees.choose(client.memory["has_trained"], client.memory["params"], client.params)
