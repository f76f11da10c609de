from fedopt import Params, setting, trees
from fedopt.algorithms import Batch, Client, FedAvg, register


@register("fedsam")
class FedSAM(FedAvg):
    """FedSAM (Qu et al., 2022; Caldarola et al., 2022): clients step along g(w + ρ · g / ‖g‖).

    Both gradients are of the same batch, with the same dropout.
    """

    rho: float = setting(0.1, "ρ, how far uphill the gradient is taken; 0 is FedAvg.", at_least=0)

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        grads = batch.gradient(params)
        uphill = trees.scale(grads, self.rho / (trees.norm(grads) + 1e-16))
        return batch.gradient(trees.add(params, uphill))
