from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Params, Tensor, Tree, setting, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Local, Reply, register


def _mixed(own: Params, shared: Params, alpha: Tensor) -> Params:
    return trees.add(trees.scale(own, alpha), trees.scale(shared, 1 - alpha))


@register("apfl")
class Apfl(Algorithm):
    """APFL (Deng et al., 2020): a client's model is the mix m = αu + (1 − α)w of its own u and w.

    w trains and travels as in FedAvg. On each batch, u steps along α·g(m), and an adaptive α along
    ⟨u − w, g(m)⟩. A client that has not yet trained is scored with the shared model.
    """

    alpha: float = setting(0.5, "α, the share of the client's own model.", at_least=0, at_most=1)
    adaptive: bool = setting(False, "Each client learns its α, from --apfl_alpha.", role="method")

    memory_shapes_update: ClassVar[bool] = False
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    def init_memory(self, params: Params) -> Tree:
        alpha = xp.asarray(self.alpha, xp.float32)
        return {"params": params, "alpha": alpha, "has_trained": xp.asarray(False)}

    def begin(self, client: Client) -> Tree:
        own = Local.starting(client, client.memory["params"])
        return FedAvg().begin(client), own, client.memory["alpha"]

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        shared, own, alpha = local
        stepped = FedAvg().step(client, shared, batch)
        grads = batch.gradient(_mixed(own.params, shared.params, alpha))
        next_alpha = alpha
        if self.adaptive:
            gap = trees.subtract(own.params, shared.params)
            slope = sum(xp.sum(gap[name] * grads[name]) for name in grads)
            next_alpha = xp.clip(alpha - client.lr * slope, 0.0, 1.0)
        return stepped, own.stepped(client, trees.scale(grads, alpha)), next_alpha

    def end(self, client: Client, local: Tree) -> Reply:
        shared, own, alpha = local
        memory = {"params": own.params, "alpha": alpha, "has_trained": xp.asarray(True)}
        return FedAvg().end(client, shared)._replace(memory=memory)

    def scored_params(self, client: Client) -> Params:
        memory = client.memory
        mixed = _mixed(memory["params"], client.params, memory["alpha"])
        return trees.choose(memory["has_trained"], mixed, client.params)
