from typing import ClassVar

from fedopt import Params, Tensor, Tree, setting, xp
from fedopt.algorithms import Batch, Client, FedAvg, Forward, Local, Reply, register


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    """Of each pair of rows; 0 where one is all zeros, as it can be after a ReLU."""
    a, b = (rows * xp.rsqrt(xp.maximum(xp.sum(xp.square(rows), 1, True), 1e-16)) for rows in (a, b))
    return xp.sum(a * b, 1)


@register("moon")
class Moon(FedAvg):
    """MOON (Li et al., 2021): features are drawn to the server's, and from the client's last ones.

    With z the features before the last layer, the loss gains
    μ · ln(1 + exp((cos(z, z_last) − cos(z, z_server)) / T)). A first visit has no such term.
    """

    mu: float = setting(1.0, "μ, the weight of the term; 0 is FedAvg.", at_least=0)
    temperature: float = setting(0.5, "T.", above=0)

    uses_features: ClassVar[bool] = True
    needs_shared_body: ClassVar[bool] = True

    def init_memory(self, params: Params) -> Tree:
        return {"params": params, "has_trained": xp.zeros([])}

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        servers = batch.forward(client.params).features
        last = batch.forward(client.memory["params"]).features

        def loss(forward: Forward) -> Tensor:
            lead = _cosine(forward.features, last) - _cosine(forward.features, servers)
            contrast = batch.mean(xp.nn.softplus(lead / self.temperature))
            return forward.loss + self.mu * client.memory["has_trained"] * contrast

        return batch.gradient(params, loss)

    def end(self, client: Client, local: Local) -> Reply:
        memory = {"params": local.params, "has_trained": xp.ones([])}
        return super().end(client, local)._replace(memory=memory)
