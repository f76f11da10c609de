from collections.abc import Callable
from typing import ClassVar

from fedopt import Params, Tree
from fedopt.algorithms import (
    Algorithm,
    Batch,
    Client,
    Local,
    Received,
    Reply,
    Server,
    Traffic,
    register,
)


@register("central")
class Central(Algorithm):
    """All data pooled: a round is one pass over all training rows, shuffled together.

    It uses the client's optimizer, whose state lasts from round to round.
    """

    pools_clients: ClassVar[bool] = True
    uses_aggregator: ClassVar[bool] = False
    uses_server_optimizer: ClassVar[bool] = False
    fixed_weighting: ClassVar[str | None] = "uniform"

    def first_server(self, server: Server, start: Callable[[int], Params]) -> Server:
        return server.replace(state=server.client_optimizer.init(server.params))

    def broadcast(self, server: Server) -> Tree:
        return server.state

    def begin(self, client: Client) -> Local:
        return Local(client.params, client.message)

    def step(self, client: Client, local: Local, batch: Batch) -> Local:
        return local.stepped(client, batch.gradient(local.params))

    def end(self, client: Client, local: Local) -> Reply:
        before, after = map(client.optimizer.counters, (client.message, local.optimizer_state))
        counters = {f"client_{name}": after[name] - before[name] for name in after}
        # The sum over one client is its own value, to the last digit.
        return Reply(sums=local, counters=counters)

    def apply(self, server: Server, received: Received) -> Server:
        return server.replace(params=received.sums.params, state=received.sums.optimizer_state)

    def declared_traffic(self, counted: Traffic) -> Traffic:
        return Traffic(0, 0, 0)
