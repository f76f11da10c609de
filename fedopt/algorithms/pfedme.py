from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fedopt import Params, Tensor, Tree, setting, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Reply, register


@register("pfedme")
class PFedMe(Algorithm):
    """pFedMe (Dinh et al., 2020): a personal model u does the learning, and w follows it.

    On each batch, u takes K plain steps along g(u) + λ(u − w), and then w takes one along
    λ(w − u). Both start each round at the shared model. The paper's β is --server_learning_rate.
    A client is scored with the paper's θ(w): K such steps from the final w, on all its rows.
    """

    strength: float = setting(
        15.0, "λ, the pull between u and w.", at_least=0, flag="pfedme_lambda"
    )
    steps: int = setting(5, "K, the steps of u on each batch.", at_least=1, at_most=10_000)
    learning_rate: float = setting(0.05, "The rate of u; keep it under 1 / λ.", above=0)
    scoring: Literal["all_rows", "last_batch"] = setting(
        "all_rows", "Score θ(w), or u as the client's last batch left it.", role="method"
    )

    memory_shapes_update: ClassVar[bool] = False
    flag_defaults: ClassVar[Mapping[str, Any]] = {
        "client_weighting": "uniform",
        "client_learning_rate": 0.05,
    }

    @property
    def scores_on_rows(self) -> bool:
        return self.scoring == "all_rows"

    def init_memory(self, params: Params) -> Tree:
        return () if self.scores_on_rows else {"params": params, "has_trained": xp.asarray(False)}

    def _improved(self, own: Params, gradient: Params, shared: Params) -> Params:
        direction = trees.add(gradient, trees.scale(trees.subtract(own, shared), self.strength))
        return trees.subtract(own, trees.scale(direction, self.learning_rate))

    def begin(self, client: Client) -> Tree:
        return FedAvg().begin(client), client.params

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        shared, own = local

        def improve(_: Tensor, own: Params) -> Params:
            return self._improved(own, batch.gradient(own), shared.params)

        # A step's first gradient gives its metrics, and so comes before the loop.
        own = xp.loop(self.steps - 1, improve, improve(0, own))
        pull = trees.scale(trees.subtract(shared.params, own), self.strength)
        return shared.stepped(client, pull), own

    def end(self, client: Client, local: Tree) -> Reply:
        shared, own = local
        memory = None if self.scores_on_rows else {"params": own, "has_trained": xp.asarray(True)}
        return FedAvg().end(client, shared)._replace(memory=memory)

    def scored_params(self, client: Client) -> Params:
        if not self.scores_on_rows:
            memory = client.memory
            return trees.choose(memory["has_trained"], memory["params"], client.params)

        def improve(_: Tensor, own: Params) -> Params:
            return self._improved(own, client.gradient(own), client.params)

        return xp.loop(self.steps, improve, client.params)
