"""The values that a round's functions pass to each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedopt import trees
from fedopt.algorithms.base import Reply
from fedopt.backend import Params, Tensor, Tree


def is_used(channel: Tree) -> bool:
    return bool(trees.leaves(channel))


class State(NamedTuple):
    """All that the server keeps between rounds."""

    weights: Params
    """All but the frozen ones. Personal weights keep their starting values here."""
    optimizer: Tree
    algorithm: Tree
    aggregator: Tree


class Node(NamedTuple):
    """A client's part of a protocol without a server."""

    weights: Params
    """Its own values of the shared weights."""
    shown: Params
    """What its neighbours know of those."""
    aggregator: Tree


class ClientState(NamedTuple):
    """All that a client keeps between rounds."""

    algorithm: Tree
    personal: Params
    residual: Tree = ()
    """With error feedback: what compression has lost so far."""
    optimizers: Tree = ()
    """If they last: the states of the optimizers of `Progress.local` and `.personal`, by name."""
    node: Node | tuple[()] = ()


class RoundInputs(NamedTuple):
    """What differs from one round to the next."""

    client_lr: Tensor
    server_lr: Tensor
    round_num: Tensor
    key: Tensor


PLACEHOLDER_INPUTS = RoundInputs(np.float32(0), np.float32(0), np.float32(1), np.zeros(2, np.int64))
"""For a call that is made only to learn the shapes of its result."""


class Broadcast(NamedTuple):
    """What a client is given. The engine adds its device's frozen weights to `weights`."""

    weights: Params
    message: Tree
    aggregator: Tree
    lr: Tensor
    round_num: Tensor
    honest: Tree = ()
    """For a corruption that sees the round's honest updates: see `rounds.tampering`."""


class JobData(NamedTuple):
    """One client's rows for a round, in the order that it trains on them."""

    x: Tree
    y: Tensor
    key: Tensor
    standing: Tensor
    """The vector of `Standing`."""
    facts: Tensor
    """The properties below, in one vector, so that they cost one copy to a device."""
    data: Tree = ()
    """For `client.loss`: the pair (x, y) of all its training rows, without augmentation."""
    ends: Tree = ()
    """If batches are drawn row by row, for privacy: the row at which each step's batch ends."""

    @staticmethod
    def facts_of(
        client: int, num_examples: int, epoch_rows: int, label_counts: Sequence[int] = ()
    ) -> np.ndarray:
        return np.array([client, num_examples, epoch_rows, *label_counts], np.int64)

    @property
    def client(self) -> Tensor:
        return self.facts[..., 0]

    @property
    def num_examples(self) -> Tensor:
        return self.facts[..., 1]

    @property
    def epoch_rows(self) -> Tensor:
        """A batch ends at each multiple of this."""
        return self.facts[..., 2]

    @property
    def label_counts(self) -> Tensor:
        return self.facts[..., 3:]


class ServerData(NamedTuple):
    """What it takes for the server to use its own rows in a round."""

    work: JobData
    frozen: Params
    memory: ClientState
    """A client's first."""


class Standing(NamedTuple):
    """How a client's reply is to be treated."""

    vector: Tensor

    @property
    def corrupted(self) -> Tensor:
        """1 for an attacker, and else 0."""
        return self.vector[0]

    @property
    def staleness_weight(self) -> Tensor:
        return self.vector[1]


class Outcome(NamedTuple):
    """What a client's training gives."""

    reply: Reply
    memory: ClientState
    buffer_delta: Params
    """Of the shared statistics: start minus end."""
    metrics: Tensor
    weight: Tensor
    client: Tensor


class Upload(NamedTuple):
    """A client's outcome on its way to the server. Steps change the fields from `update` on."""

    sent: Broadcast
    outcome: Outcome
    key: Tensor
    standing: Standing
    update: Tree
    totals: Tree
    memory: ClientState
    lifted: Tree = ()
    """The update, as the aggregator adds it up."""
    arrived: Tree = ()
    """The update after compression and clipping, if the replies are gathered."""


class Accumulator(NamedTuple):
    """Any number of clients, folded together."""

    update: Tree
    """The aggregator's partial."""
    totals: Tree
    """Everything that simply adds up."""
    statistics: Tree = ()
    """Each client's own, where their median is taken."""
    turns: Tree = ()
    """For --log_clients: arrays with a row for each client."""
    each: Tree = ()
    """`Replies`, if they are gathered."""


class Summary(NamedTuple):
    """What the server says of an exchange."""

    columns: dict[str, Tensor]
    counts: dict[str, Tensor]
    """The columns that add up over several steps."""
    metrics: Tensor
    """The scorer's sums."""
    clients: Tensor
    """How many were not dropped."""
    corrupted: Tensor
    """How many of those are corrupted."""
    is_finite: Tensor
    traffic: Tensor
    """A `Traffic`, as a vector; or a row for each group of clients."""
    turns: Tree = ()
