"""The values that a round's functions pass to each other."""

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


class ClientState(NamedTuple):
    """All that a client keeps between rounds."""

    algorithm: Tree
    personal: Params
    residual: Tree = ()
    """With error feedback: what compression has lost so far."""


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
    """A pair: 1 if the client is corrupted and else 0, and the discount for its staleness."""
    facts: Tensor
    """The client's index, its size, the rows of an epoch as batching sees it, and label counts."""
    data: Tree = ()
    """For `client.loss`: the pair (x, y) of all its training rows, without augmentation."""


class Outcome(NamedTuple):
    """What a client's training gives."""

    reply: Reply
    memory: ClientState
    buffer_delta: Params
    """Of the shared statistics: start minus end."""
    metrics: Tensor
    weight: Tensor


class Accumulator(NamedTuple):
    """Any number of clients, folded together."""

    update: Tree
    """The aggregator's partial."""
    totals: Tree
    """Everything that simply adds up."""
    statistics: Tree = ()
    """Each client's own, where their median is taken."""


class Summary(NamedTuple):
    """What the server says of an exchange."""

    columns: dict[str, Tensor]
    metrics: Tensor
    """The scorer's sums."""
    clients: Tensor
    """How many were not dropped."""
    corrupted: Tensor
    """How many of those are corrupted."""
    is_finite: Tensor
    traffic: Tensor
    """A `Traffic`, as a vector."""
