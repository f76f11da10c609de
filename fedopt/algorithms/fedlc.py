from typing import ClassVar

from fedopt import Params, Tensor, setting, xp
from fedopt.algorithms import Batch, Client, FedAvg, Forward, register


@register("fedlc")
class FedLC(FedAvg):
    """FedLC (Zhang et al., 2022): in training, the logit of class c is lowered by τ · n_c^(−¼).

    n_c is the client's own count of that class, and 1e-8 if it has none.
    """

    tau: float = setting(1.0, "τ, the strength of the calibration; 0 is FedAvg.", at_least=0)

    uses_label_counts: ClassVar[bool] = True

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        offsets = self.tau * xp.maximum(client.label_counts, 1e-8) ** -0.25

        def loss(forward: Forward) -> Tensor:
            has_one_logit = tuple(forward.outputs.shape[1:]) in ((), (1,))
            return batch.loss_of(
                forward.outputs - (offsets[1] - offsets[0] if has_one_logit else offsets)
            )

        return batch.gradient(params, loss)
