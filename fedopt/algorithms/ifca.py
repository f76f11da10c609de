import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from fedopt import Params, Tensor, Tree, setting, trees, xp
from fedopt.algorithms import (
    Algorithm,
    Batch,
    Client,
    FedAvg,
    Local,
    Received,
    Reply,
    Server,
    Traffic,
    register,
)


@register("ifca")
class Ifca(Algorithm):
    """IFCA (Ghosh et al., 2020): each client trains whichever of k models has its lowest loss.

    The models start differently, and each has a server optimizer of its own. One that nobody
    picks stays as it is. A client is scored with the model that it would pick next.
    """

    clusters: int = setting(2, "k, the number of models.", at_least=1, at_most=100)

    uses_client_loss: ClassVar[bool] = True
    uses_aggregator: ClassVar[bool] = False
    has_shared_model: ClassVar[bool] = False
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    def first_server(self, server: Server, start: Callable[[int], Params]) -> Server:
        models = [server.params, *map(start, range(1, self.clusters))]
        return server.replace(state=[Local(m, server.optimizer.init(m)) for m in models])

    def broadcast(self, server: Server) -> Tree:
        return [cluster.params for cluster in server.state]

    def _picked(self, client: Client) -> tuple[Tensor, Params]:
        """A 1 among zeros at the best model's place, and that model."""
        losses = xp.stack([client.loss(model) for model in client.message])
        best = xp.argmax(xp.where(xp.isfinite(losses), -losses, -math.inf))
        model = trees.map_leaves(lambda *each: xp.take(xp.stack(each), best), *client.message)
        return xp.one_hot(best, self.clusters), model

    def scored_params(self, client: Client) -> Params:
        return self._picked(client)[1]

    def begin(self, client: Client) -> Tree:
        choice, model = self._picked(client)
        return choice, model, Local.starting(client, model)

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        choice, model, training = local
        return choice, model, FedAvg().step(client, training, batch)

    def end(self, client: Client, local: Tree) -> Reply:
        choice, model, training = local
        reply = FedAvg().end(client.replace(params=model), training)
        weights = xp.unstack(choice * client.weight)
        sums = [(trees.scale(reply.update, weight), weight) for weight in weights]
        members = {f"cluster_{i}_clients": n for i, n in enumerate(xp.unstack(choice), 1)}
        return Reply(sums=sums, counters=reply.counters | members)

    def apply(self, server: Server, received: Received) -> Server:
        clusters = []
        for cluster, (total, weight) in zip(server.state, received.sums, strict=True):
            mean = trees.scale(total, xp.divide_no_nan(1.0, weight))
            stepped = server.optimizer.update(
                mean, cluster.optimizer_state, cluster.params, server.lr
            )
            clusters.append(trees.choose(weight > 0, Local(*stepped), cluster))
        return server.replace(params=clusters[0].params, state=clusters)

    def declared_traffic(self, counted: Traffic) -> Traffic:
        """The k models go down. One update comes back, with its model's number."""
        statistics = counted.weights - counted.message // self.clusters
        return Traffic(statistics, counted.message, counted.weights + 4)
