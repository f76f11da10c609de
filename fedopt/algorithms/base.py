"""The algorithm interface. Engines call these methods while tracing, so they must be pure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fedopt.algorithms.types import (
    Batch,
    Client,
    Forward,
    Received,
    Reply,
    Server,
    SubModels,
    Traffic,
)
from fedopt.backend import Params, Tensor, Tree
from fedopt.optimizers.base import Optimizer
from fedopt.registry import Registry
from fedopt.settings import Settings

__all__ = [
    "Algorithm",
    "Batch",
    "Client",
    "Exchange",
    "Forward",
    "Received",
    "Reply",
    "Server",
    "Traffic",
    "registry",
]


class Exchange(ABC):
    """One trip from the server to the cohort and back.

    The server calls `broadcast`. Each client calls `begin`, then `step` for each of its batches,
    then `end`. The replies are combined, and the server calls `apply`.
    """

    trains_personal_weights: ClassVar[bool] = True
    """Whether personal weights, which these methods never see, take a step with each batch."""

    def own_epochs(self) -> int | None:
        """Passes over a client's rows, if not as many as the flags say."""
        return None

    def broadcast(self, server: Server) -> Tree:
        """What clients get beside the parameters."""
        return ()

    @property
    def takes_plain_steps(self) -> bool:
        """Whether its state is a `Local`, and a step gives the optimizer the plain gradient."""
        return False

    @abstractmethod
    def begin(self, client: Client) -> Tree:
        """The client's working state before its first batch."""

    @abstractmethod
    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        """The working state after one more batch."""

    @abstractmethod
    def end(self, client: Client, local: Tree) -> Reply:
        """The client's reply after its last batch."""

    def apply(self, server: Server, received: Received) -> Server:
        """The server after the exchange. By default its optimizer takes the update as gradient."""
        return server.stepped(received.update)

    def server_metrics(self, server: Server, received: Received) -> Mapping[str, Tensor]:
        """Scalars for the columns `train/<name>`. It is given the server as `apply` is."""
        return {}

    def declared_traffic(self, counted: Traffic) -> Traffic:
        """The bytes that a real system would move, if not those of the tensors that travel here."""
        return counted


@dataclass(frozen=True)
class Algorithm(Settings, Exchange):
    """An exchange that ends a round, with the state that it keeps between rounds.

    Its fields, made with `setting`, become flags. The class variables below declare what it needs
    and allows, so that a flag that it would ignore is refused.
    """

    uses_client_optimizer: ClassVar[bool] = True
    """If not, the flags of the client's optimizer are refused."""
    takes_local_steps: ClassVar[bool] = True
    """If not, the client's learning rate, its schedule and further epochs are refused."""
    also_sends: ClassVar[str] = ""
    """What clients send beside the update, in words. Privacy cannot account for it."""
    uses_aggregator: ClassVar[bool] = True
    """If not, it sends no `update`, and aggregators, compression and clipping are refused."""
    uses_server_optimizer: ClassVar[bool] = True
    """If not, the flags of the server's optimizer and rate are refused."""
    uses_label_counts: ClassVar[bool] = False
    """Whether it reads `client.label_counts`. The task must then have classes, and logits."""
    uses_client_loss: ClassVar[bool] = False
    """Whether it calls `client.loss`."""
    uses_features: ClassVar[bool] = False
    """Whether it reads `forward.features`."""
    uses_classes: ClassVar[bool] = False
    """Whether it reads `server.num_classes`. Each row must then have one class."""
    uses_logits: ClassVar[bool] = False
    """Whether it takes the model's outputs for logits of those classes."""
    server_rows: ClassVar[Literal["labelled", "unlabelled"] | None] = None
    """What `apply` needs in `server.rows`."""
    gathers_replies: ClassVar[bool] = False
    """Whether `apply` reads `received.each`. Memory then grows with the cohort."""
    mixes_architectures: ClassVar[bool] = False
    """Whether no weight travels, so that --client_model may give the clients different models."""
    needs_shared_body: ClassVar[bool] = False
    """Whether it would be FedAvg on a model in which only the last layer trains."""
    is_personal: ClassVar[bool] = False
    """Whether each client is scored with a model of its own. Writing `scored_params` or
    `personal_names` sets it."""
    has_shared_model: ClassVar[bool] = True
    """If not, a personal method gets no `test/<m>_global`."""
    memory_shapes_update: ClassVar[bool] = True
    """Whether what a client remembers can change what it sends. Privacy then refuses it."""
    pools_clients: ClassVar[bool] = False
    """Whether all training rows are given to one client."""
    fixed_weighting: ClassVar[str | None] = None
    """The one value of --client_weighting that its rule allows."""
    weighs_by_size: ClassVar[bool] = False
    """Whether --client_weighting=examples means a client's size, however few steps it took."""
    stackable: ClassVar[bool] = True
    """Whether its steps can be batched over several clients: they do not branch on a value."""
    flag_defaults: ClassVar[Mapping[str, Any]] = {}
    """Flags whose defaults differ for this algorithm."""

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"scored_params", "personal_names"}:
            cls.is_personal = vars(cls).get("is_personal", True)

    @property
    def scores_on_rows(self) -> bool:
        """Whether `scored_params` calls `client.gradient`."""
        return False

    @property
    def sub_models(self) -> SubModels | None:
        """If set, each weight's update is the mean over those clients that held it."""
        return None

    @property
    def has_server_rule(self) -> bool:
        """Whether `apply` does more than give the update to the server's optimizer."""
        return type(self).apply is not Exchange.apply or self.sub_models is not None

    @classmethod
    def has_memory(cls) -> bool:
        """Whether clients remember anything."""
        return cls.init_memory is not Algorithm.init_memory

    @classmethod
    def trains_everyone(cls, flags: Mapping[str, Any]) -> bool:
        """Whether, with these flags, each round's cohort is the whole population."""
        return False

    def objection(self, client_optimizer: Optimizer, server_optimizer: Optimizer) -> str | None:
        """Why these optimizers will not do, if so, to follow "--algorithm is NAME, which"."""
        return None

    def init(self, params: Params) -> Tree:
        """The server's own state before the first round."""
        return ()

    def first_server(self, server: Server, start: Callable[[int], Params]) -> Server:
        """The server before round 1. `start(i)`, for i from 1, draws other starting weights."""
        return server

    def personal_names(self, names: Collection[str], head: Collection[str]) -> Collection[str]:
        """The weights that each client keeps, as --personal_weights. `head` is the last layer."""
        return ()

    def scored_params(self, client: Client) -> Params:
        """The parameters that this client is scored with."""
        return client.params

    def init_memory(self, params: Params) -> Tree:
        """What a client remembers before it first takes part."""
        return ()

    def preliminaries(self) -> tuple[Exchange, ...]:
        """Exchanges with the same cohort and batches that come first in each round."""
        return ()


registry: Registry[Algorithm] = Registry("algorithm", Algorithm, "fedopt.algorithms")
