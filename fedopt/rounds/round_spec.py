"""What a run's rounds are made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedopt import trees, xp
from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.aggregators.compression import Compression, ErrorFeedback, Lossless
from fedopt.aggregators.mean import Mean
from fedopt.aggregators.premix import Premix
from fedopt.algorithms.base import Algorithm, Exchange, Server
from fedopt.backend import Backend, Params, Tensor
from fedopt.models.base import Model
from fedopt.optimizers.base import Optimizer
from fedopt.population.corruption import Corruption
from fedopt.registry import is_built_in
from fedopt.rng import Stream
from fedopt.rounds.messages import ClientState, Node, RoundInputs, State
from fedopt.settings import Settings


@dataclass(frozen=True)
class Roles:
    """The names of the weights that change, each sorted, by how they are treated."""

    params: tuple[str, ...]
    """Trained, and shared. They are all that an algorithm sees."""
    statistics: tuple[str, ...] = ()
    """Moved by the model itself, and averaged."""
    personal_params: tuple[str, ...] = ()
    personal_statistics: tuple[str, ...] = ()
    finetuned: tuple[str, ...] = ()
    """Frozen, except while a client fine-tunes."""

    @property
    def personal(self) -> tuple[str, ...]:
        return self.personal_params + self.personal_statistics


class RowNoise(NamedTuple):
    clip_norm: float
    multiplier: float


class Mixing(NamedTuple):
    """Without a server: how models reach a client's neighbours, and how each combines them."""

    compression: Compression
    clipping: Clipping
    premix: Premix
    aggregator: Aggregator

    def among(self, models: int) -> Aggregator:
        return self.clipping.around(self.premix.around(self.aggregator, models))

    @property
    def is_lossless(self) -> bool:
        return type(self.compression) is Lossless

    @property
    def is_plain(self) -> bool:
        return type(self.among(1)) is Mean


def has_plugins(part: object) -> bool:
    """Whether a user wrote this component, or one inside it."""
    if not is_built_in(type(part)):
        return True
    members = getattr(part, "__dict__", {}).values()
    return any(has_plugins(member) for member in members if isinstance(member, Settings | Model))


def pick(weights: Mapping[str, Tensor], names: tuple[str, ...]) -> Params:
    return {name: weights[name] for name in names}


@dataclass(frozen=True)
class RoundSpec:
    """All that shapes a round's graphs. Rates and seeds do not, so equal recipes share them."""

    model: Model
    roles: Roles
    algorithm: Algorithm
    client_optimizer: Optimizer
    server_optimizer: Optimizer
    aggregator: Aggregator
    batch_size: int
    weighting: Literal["examples", "size", "uniform"]
    population: int
    private_cohort: int | None = None
    """With privacy, the expected number of clients. The true number is a secret."""
    finetunes: bool = False
    finetune_rate: float | None = None
    corruption: Corruption | None = None
    """None unless some clients tamper with their updates."""
    stale: Literal["updates", "models"] | None = None
    """What clients send, if the server may step while they train."""
    per_epoch: bool = False
    """Whether a client may make several passes, each cut into batches on its own."""
    takes_median_of_statistics: bool = False
    has_attackers: bool = False
    logs_clients: bool = False
    keeps_optimizer_state: bool = False
    gathers_replies: bool = False
    averages_only: bool = False
    """Whether `apply` just subtracts the aggregate, as the optimizer steps later or not at all."""
    mixing: Mixing | None = None
    row_noise: RowNoise | None = None
    """With example-level privacy."""
    server_size: int = 0
    """How many rows of its own the server uses."""
    has_server_labels: bool = False
    num_classes: int = 0
    num_features: int = 0
    """These two are known only if the algorithm reads them."""
    code: tuple[str, ...] = ()
    """Digests of the user's code, as an object may be the same while what it reads has changed."""

    @property
    def shows_honest_updates(self) -> bool:
        return self.corruption is not None and self.corruption.sees_honest_updates

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return (*self.algorithm.preliminaries(), self.algorithm)

    @property
    def step_impurity(self) -> str | None:
        """Why a client's step is not known to be pure, the model aside."""
        if self.client_optimizer.is_users:
            return "the optimizer is your own"
        parts = (*self.exchanges, self.client_optimizer, self.server_optimizer)
        own = [type(part).__name__ for part in parts if not is_built_in(type(part))]
        return f"{own[0]} is your own code" if own else None

    @property
    def has_users_code(self) -> bool:
        return bool(self.code or self.model.impurity() or self.step_impurity)

    def can_stack(self, backend: Backend) -> bool:
        """Loops and branches, as in an LSTM or a skipped step, do not batch well."""
        is_plain = self.client_optimizer.stackable and self.server_optimizer.stackable
        is_plain &= self.algorithm.stackable and self.row_noise is None
        return is_plain and self.model.can_stack(backend) and not self.algorithm.uses_client_loss

    @property
    def has_own_uploads(self) -> bool:
        """Whether a user's code sees a client's reply on its way to the server."""
        return any(has_plugins(part) for part in (self.aggregator, self.corruption) if part)

    @property
    def gathers(self) -> bool:
        """Whether a partial holds something large for each client, the aggregator's part aside."""
        return self.takes_median_of_statistics or self.gathers_replies

    @property
    def adds_up(self) -> bool:
        """Whether two partials merge into their sum."""
        return self.aggregator.adds_up and not (
            self.logs_clients or self.gathers or self.has_own_uploads
        )

    @property
    def has_plain_uploads(self) -> bool:
        """Whether our own code alone makes a reply into a sum, and treats all clients alike."""
        return self.adds_up and not (self.has_attackers or self.stale)

    def server(self, state: State, inputs: RoundInputs) -> Server:
        return Server(
            params=pick(state.weights, self.roles.params),
            optimizer=self.server_optimizer,
            optimizer_state=state.optimizer,
            state=state.algorithm,
            lr=inputs.server_lr,
            client_lr=inputs.client_lr,
            population=self.population,
            round_num=inputs.round_num,
            key=xp.random.fold_in(inputs.key, Stream.ALGORITHM),
            client_optimizer=self.client_optimizer,
            num_classes=self.num_classes,
            num_features=self.num_features,
        )

    def initial_state(self, weights: Params, other_start: Callable[[int], Params]) -> State:
        params = pick(weights, self.roles.params)
        parts = (self.server_optimizer, self.algorithm, self.aggregator)
        state = State(weights, *(part.init(params) for part in parts))
        zero = xp.zeros([])
        server = self.algorithm.first_server(
            self.server(state, RoundInputs(zero, zero, zero, xp.zeros([2], xp.int64))),
            lambda number: pick(other_start(number), self.roles.params),
        )
        state = State(
            weights | server.params, server.optimizer_state, server.state, state.aggregator
        )
        return trees.map_leaves(xp.asarray, state)

    def initial_memory(self, weights: Params) -> ClientState:
        """As NumPy arrays."""
        params = pick(weights, self.roles.params)
        residual = trees.zeros_like(params) if isinstance(self.aggregator, ErrorFeedback) else ()
        own = self.algorithm.init_memory(params)
        memory = ClientState(own, pick(weights, self.roles.personal), residual)
        if self.keeps_optimizer_state:
            trained = {"local": params, "personal": pick(weights, self.roles.personal_params)}
            states = {part: self.client_optimizer.init(w) for part, w in trained.items() if w}
            memory = memory._replace(optimizers=states)
        if self.mixing is not None:
            shared = pick(weights, self.roles.params + self.roles.statistics)
            memory = memory._replace(node=Node(shared, shared, self.mixing.among(1).init(params)))
        return trees.map_leaves(xp.to_numpy, memory)
