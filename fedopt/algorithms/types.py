"""What an algorithm is shown: the server, a client, a batch, and what travels between them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.optimizers.base import Optimizer


def step_some(
    optimizer: Optimizer, grads: Params, state: Tree, params: Params, lr: Tensor
) -> tuple[Params, Tree]:
    """An optimizer's step, in which the parameters that have no gradient stay as they are."""
    idle = {name: param for name, param in params.items() if name not in grads}
    if not idle:
        return optimizer.update(dict(grads), state, params, lr)
    stepped, state = optimizer.update(trees.zeros_like(idle) | dict(grads), state, params, lr)
    return stepped | idle, state


@dataclass(frozen=True)
class ServerRows:
    """The server's own rows, from --server_examples or --server_data_path, with the model."""

    size: int
    batch: Callable[[Tensor, int], "Batch"]
    """`batch(key, size)` is that many of them at random, or all if there are fewer."""
    loss: Callable[[Params], Tensor]
    """The mean loss over all of them, at any parameters."""
    train: Callable[[Params], Params]
    """These parameters after the client's optimizer has taken the average client's steps."""
    update: Callable[[], Params]
    """The update that the server would send in this round, if it were a client."""


@dataclass(frozen=True)
class Server:
    """What the server holds and knows in a round."""

    params: Params
    """The shared model: the one that is sent, scored and exported."""
    optimizer: Optimizer
    optimizer_state: Tree
    state: Tree
    """The algorithm's own, from `init`."""
    lr: Tensor
    client_lr: Tensor
    population: int
    round_num: Tensor
    """From 1, as a float."""
    key: Tensor
    """For `xp.random`; new in each round."""
    client_optimizer: Optimizer
    num_classes: int = 0
    """Set `uses_classes` to get it."""
    num_features: int = 0
    """The length of a row of `forward.features`. Set `uses_features` to get it."""
    _rows: ServerRows | None = None

    @property
    def rows(self) -> ServerRows:
        if self._rows is None:
            raise InputError(
                "Only an algorithm's `apply` and an aggregator's `prepare` can read server.rows, "
                'and its class must set server_rows to "labelled" or "unlabelled".'
            )
        return self._rows

    def stepped(self, gradient: Params) -> "Server":
        """The server after one step of its optimizer, on the parameters that `gradient` names."""
        params, state = step_some(
            self.optimizer, gradient, self.optimizer_state, self.params, self.lr
        )
        return self.replace(params=params, optimizer_state=state)

    def replace(self, **changes: Tree) -> "Server":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Client:
    """What a client holds and knows in a round. Its counts are floats."""

    params: Params
    """The server's, as the round began."""
    message: Tree
    """From the algorithm's `broadcast`."""
    memory: Tree
    """From the client's last `Reply`, or else from `init_memory`."""
    optimizer: Optimizer
    server_optimizer: Optimizer
    lr: Tensor
    rows: Tensor
    """How many rows it will process, over all epochs."""
    steps: Tensor
    """In how many batches."""
    size: Tensor
    """How many training rows it has."""
    weight: Tensor
    """Its weight in the server's means, as --client_weighting has it."""
    index: Tensor
    """Its place in the population, as an integer."""
    round_num: Tensor
    key: Tensor
    """For `xp.random`; new for each round and client."""
    label_counts: Tensor
    """Its training rows in each class. Set `uses_label_counts` to get them."""
    loss: Callable[[Params], Tensor]
    """The loss at any parameters over all its training rows. Set `uses_client_loss` to get it."""
    gradient: Callable[[Params], Params]
    """In `scored_params`: the gradient over all its training rows. Set `scores_on_rows`."""

    def replace(self, **changes: Tree) -> "Client":
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Forward:
    """One pass of the model over a batch."""

    params: Params
    outputs: Tensor
    loss: Tensor
    """The task's own."""
    features: Tensor = None
    """What the last layer read, with a row for each example. Set `uses_features` to get them."""


def class_logits(outputs: Tensor) -> Tensor:
    """With a column for each class. A model may give only the logit of class 1 against 0."""
    if len(outputs.shape) > 1 and outputs.shape[-1] > 1:
        return outputs
    second = xp.reshape(outputs, [-1])
    return xp.stack([xp.zeros_like(second), second], 1)


@dataclass(frozen=True)
class Batch:
    """One batch of a client's rows."""

    gradient: Callable[..., Params]
    """`gradient(params)` is that of the task's loss, at any parameters. `gradient(params, loss)`
    is that of your own `loss(forward)`, a function from a `Forward` to a scalar. With
    `has_aux=True`, that function returns any tensors beside the scalar, and they come back beside
    the gradient. The first call in a step gives the metrics and moves the model's statistics."""
    rows: Tensor
    """How many are real, as a float."""
    x: Tree
    y: Tensor
    mask: Tensor
    """1.0 for a real row, and 0.0 for padding, which stacked clients have."""
    key: Tensor
    """For `xp.random`; new in each step."""
    forward: Callable[[Params], Forward]
    """The pass at any parameters as in evaluation, without dropout."""
    loss_of: Callable[[Tensor], Tensor]
    """The task's loss for any outputs."""
    on: Callable[..., "Batch"]
    """`on(x=..., y=...)` is this batch with other inputs or targets for its rows, as for mixup."""

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the real rows, of one value for each row."""
        return xp.sum(values * self.mask) / self.rows


class Reply(NamedTuple):
    """What a client sends back, on up to four channels, and what it keeps."""

    update: Tree = ()
    """Shaped like the parameters, or some of them; goes through the run's aggregator."""
    means: Tree = ()
    """Averaged with the clients' weights."""
    sums: Tree = ()
    counters: Tree = ()
    """A dict of scalars, summed into the columns `train/<name>`."""
    memory: Tree = None
    """Kept for the client's next round. None leaves it as it is."""


class Replies(NamedTuple):
    """The replies one by one. Every tensor has a first axis with an entry for each client."""

    update: Tree
    """As it arrives: after any attack, compression and clipping."""
    means: Tree
    sums: Tree
    statistics: Params
    """Such as BatchNorm's, as the client's training left them."""
    weight: Tensor
    index: Tensor
    """The client's place in the population."""


class Received(NamedTuple):
    """The cohort's replies, combined channel by channel."""

    update: Tree
    means: Tree
    sums: Tree
    clients: Tensor
    """How many replies count, as a float. With privacy, how many are expected."""
    each: Replies | None = None
    """Set `gathers_replies` to get them."""


class SubModels(NamedTuple):
    """The clients train parts of the server's model."""

    widths: tuple[float, ...]
    """Shares of each hidden layer's units. They are dealt to the clients in turn."""
    rolls: bool
    """Whether the units that are kept move on by one in each round."""
    scales: bool
    """Whether, in training, a hidden layer's outputs are divided by the share that it keeps."""

    @property
    def server_width(self) -> float:
        """Without rolling, units that no client holds would never train."""
        return 1.0 if self.rolls else max(self.widths)


class Traffic(NamedTuple):
    """The bytes that one client gets and sends in an exchange."""

    weights: int
    """Counted for a round's first exchange alone."""
    message: int
    reply: int
