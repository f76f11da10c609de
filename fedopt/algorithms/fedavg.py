from typing import NamedTuple

from fedopt import trees
from fedopt.algorithms.base import Algorithm, Batch, Client, Reply, registry
from fedopt.algorithms.types import step_some
from fedopt.backend import Params, Tree


class Local(NamedTuple):
    """A model in training on a client."""

    params: Params
    optimizer_state: Tree

    @classmethod
    def starting(cls, client: Client, params: Params) -> "Local":
        """With a fresh optimizer."""
        return cls(params, client.optimizer.init(params))

    def stepped(self, client: Client, grads: Params) -> "Local":
        """After one step of the client's optimizer, on the parameters that `grads` names."""
        return Local(
            *step_some(client.optimizer, grads, self.optimizer_state, self.params, client.lr)
        )


@registry.register("fedavg")
class FedAvg(Algorithm):
    """Federated averaging (McMahan et al., 2017) with any two optimizers (Reddi et al., 2021).

    Clients train from the server's weights with a fresh optimizer and send start minus end.
    """

    @property
    def takes_plain_steps(self) -> bool:
        steps = ("begin", "gradient", "step")
        return all(getattr(type(self), name) is getattr(FedAvg, name) for name in steps)

    def gradient(self, client: Client, params: Params, batch: Batch) -> Params:
        """What the client's optimizer is given. Many algorithms differ from FedAvg only here."""
        return batch.gradient(params)

    def begin(self, client: Client) -> Local:
        return Local.starting(client, client.params)

    def step(self, client: Client, local: Local, batch: Batch) -> Local:
        return local.stepped(client, self.gradient(client, local.params, batch))

    def end(self, client: Client, local: Local) -> Reply:
        counters = client.optimizer.counters(local.optimizer_state)
        return Reply(
            update=trees.subtract(client.params, local.params),
            counters={f"client_{name}": count for name, count in counters.items()},
        )
