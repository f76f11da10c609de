from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

from fedopt import Tree, setting
from fedopt.algorithms import Algorithm, Batch, Client, Exchange, Received, Reply, Server, register


class PersonalTraining(Exchange):
    """Trains the personal weights alone, and sends nothing."""

    def begin(self, client: Client) -> Tree:
        return ()

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        # Personal weights take their step with any gradient, even one of nothing else.
        batch.gradient({})
        return ()

    def end(self, client: Client, local: Tree) -> Reply:
        return Reply()

    def apply(self, server: Server, received: Received) -> Server:
        return server


@register("local")
class LocalOnly(PersonalTraining, Algorithm):
    """Each client alone: in every round, it goes on with its own model.

    All start from the same weights, and nothing is sent.
    """

    participation: Literal["all", "sampled"] = setting(
        "all", "Whether all train in each round, or only --clients_per_round.", role="method"
    )

    uses_aggregator: ClassVar[bool] = False
    uses_server_optimizer: ClassVar[bool] = False
    has_shared_model: ClassVar[bool] = False
    mixes_architectures: ClassVar[bool] = True
    fixed_weighting: ClassVar[str | None] = "uniform"

    @classmethod
    def trains_everyone(cls, flags: Mapping[str, Any]) -> bool:
        return flags.get("local_participation", "all") == "all"

    def personal_names(self, names: Collection[str], head: Collection[str]) -> Collection[str]:
        return names
