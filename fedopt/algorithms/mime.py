"""Mime and Mime Lite (Karimireddy et al., 2021): clients step with the server's optimizer."""

from dataclasses import dataclass
from typing import ClassVar

from fedopt import Params, Tree, trees
from fedopt.algorithms import Algorithm, Batch, Client, Exchange, Received, Reply, Server, register
from fedopt.algorithms.fedsgd import add_share
from fedopt.optimizers import Optimizer, Transformed


@dataclass(frozen=True)
class _Mimicking(Algorithm):
    """The optimizer's state is held still on clients, and moved by full gradients alone."""

    uses_client_optimizer: ClassVar[bool] = False
    also_sends: ClassVar[str] = "full gradients"

    def objection(self, client_optimizer: Optimizer, server_optimizer: Optimizer) -> str | None:
        if isinstance(server_optimizer, Transformed):
            if server_optimizer.transforms.skip_noisy:
                return (
                    "would judge clients' batches by the norms of full gradients. "
                    "Drop --server_skip_noisy."
                )
            server_optimizer = server_optimizer.inner
        if server_optimizer.forgets_weights:
            return (
                "holds the optimizer's state still on clients, and ftrl computes the weights from "
                "its state, so local steps would not add up. Choose another --server_optimizer."
            )
        return None

    def _moved(self, client: Client, params: Params, grads: Params) -> Params:
        state = client.message["optimizer"]
        return client.server_optimizer.update(grads, state, params, client.lr)[0]

    def _finished(self, server: Server, update: Params, full_gradient: Params) -> Server:
        # At the clients' rate, because some optimizers keep the rate inside their state.
        _, state = server.optimizer.update(
            full_gradient, server.optimizer_state, server.params, server.client_lr
        )
        params = trees.subtract(server.params, trees.scale(update, server.lr))
        return server.replace(params=params, optimizer_state=state)


@register("mimelite")
class MimeLite(_Mimicking):
    """Mime Lite (Karimireddy et al., 2021): clients step with the server's optimizer and state.

    Its steps have the client's learning rate. The server's rate scales the aggregate: the paper
    has 1.
    """

    def broadcast(self, server: Server) -> Tree:
        return {"optimizer": server.optimizer_state}

    def begin(self, client: Client) -> Tree:
        return client.params, trees.zeros_like(client.params)

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        params, full_gradient = local
        params = self._moved(client, params, batch.gradient(params))
        return params, add_share(full_gradient, client, batch)

    def end(self, client: Client, local: Tree) -> Reply:
        params, full_gradient = local
        return Reply(update=trees.subtract(client.params, params), means=full_gradient)

    def apply(self, server: Server, received: Received) -> Server:
        return self._finished(server, received.update, received.means)


class _FullGradient(Exchange):
    """Leaves the cohort's gradient at the server's weights in the server's state."""

    def begin(self, client: Client) -> Params:
        return trees.zeros_like(client.params)

    def step(self, client: Client, local: Params, batch: Batch) -> Params:
        return add_share(local, client, batch)

    def end(self, client: Client, local: Params) -> Reply:
        return Reply(means=local)

    def apply(self, server: Server, received: Received) -> Server:
        return server.replace(state=received.means)


@register("mime")
class Mime(_Mimicking):
    """Mime (Karimireddy et al., 2021): Mime Lite, stepping along g(w) − g(w₀) + c.

    c is the cohort's full gradient at the server's weights w₀, which takes an exchange of its own.
    """

    def init(self, params: Params) -> Params:
        return trees.zeros_like(params)

    def preliminaries(self) -> tuple[Exchange, ...]:
        return (_FullGradient(),)

    def broadcast(self, server: Server) -> Tree:
        return {"optimizer": server.optimizer_state, "control": server.state}

    def begin(self, client: Client) -> Params:
        return client.params

    def step(self, client: Client, local: Params, batch: Batch) -> Params:
        change = trees.subtract(batch.gradient(local), batch.gradient(client.params))
        return self._moved(client, local, trees.add(change, client.message["control"]))

    def end(self, client: Client, local: Params) -> Reply:
        return Reply(update=trees.subtract(client.params, local))

    def apply(self, server: Server, received: Received) -> Server:
        return self._finished(server, received.update, server.state)
