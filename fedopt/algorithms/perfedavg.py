from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Params, Tree, setting, trees, xp
from fedopt.algorithms import Algorithm, Batch, Client, FedAvg, Reply, register


@register("perfedavg")
class PerFedAvg(Algorithm):
    """Per-FedAvg, first order (Fallah et al., 2020): learns a model that adapts in one step.

    A step takes two batches. The first gives t = w − α·g₁(w), and the client's optimizer moves w
    along g₂(t). An odd last batch serves as both. A client is scored after one step at the rate α
    on all its training rows.
    """

    alpha: float = setting(0.02, "α, the rate of the step that adapts.", at_least=0)

    stackable: ClassVar[bool] = False
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    @property
    def scores_on_rows(self) -> bool:
        return True

    def _adapted(self, params: Params, grads: Params) -> Params:
        return trees.subtract(params, trees.scale(grads, self.alpha))

    def begin(self, client: Client) -> Tree:
        return FedAvg().begin(client), client.params, xp.zeros([])

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        shared, adapted, done = local
        is_second = xp.equal(done % 2, 1)
        is_left_over = ~is_second & xp.equal(done + 1, client.steps)
        grads = batch.gradient(trees.choose(is_second, adapted, shared.params))
        adapted = self._adapted(shared.params, grads)
        grads = trees.when(is_left_over, lambda _: batch.gradient(adapted), grads)
        shared = trees.when(is_second | is_left_over, lambda s: s.stepped(client, grads), shared)
        return shared, adapted, done + 1

    def end(self, client: Client, local: Tree) -> Reply:
        return FedAvg().end(client, local[0])

    def scored_params(self, client: Client) -> Params:
        return self._adapted(client.params, client.gradient(client.params))
