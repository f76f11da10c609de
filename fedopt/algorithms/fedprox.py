from fedopt import Params, setting, trees
from fedopt.algorithms import Batch, Client, FedAvg, register


@register("fedprox")
class FedProx(FedAvg):
    """FedProx (Li et al., 2020): FedAvg, with μ/2 · ‖w − w₀‖² added to each client's loss."""

    mu: float = setting(0.01, "Pull towards the server's weights w₀; 0 is FedAvg.", at_least=0)

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        drift = trees.subtract(params, client.params)
        return trees.add(batch.gradient(params), trees.scale(drift, self.mu))
