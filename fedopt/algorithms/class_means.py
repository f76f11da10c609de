"""Methods whose clients keep their models, and share one vector for each class."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from fedopt import Params, Tensor, Tree, setting, xp
from fedopt.algorithms import (
    Algorithm,
    Batch,
    Client,
    Forward,
    Received,
    Reply,
    Server,
    class_logits,
    register,
)


@dataclass(frozen=True)
class _ClassMeans(Algorithm):
    """A client sends each class's mean vector over its last epoch, and the server averages those.

    A class that nobody reports keeps its vector. Until it has one, its rows have no further loss.
    """

    uses_aggregator: ClassVar[bool] = False
    uses_server_optimizer: ClassVar[bool] = False
    uses_classes: ClassVar[bool] = True
    has_shared_model: ClassVar[bool] = False
    is_personal: ClassVar[bool] = True
    mixes_architectures: ClassVar[bool] = True
    fixed_weighting: ClassVar[str | None] = "uniform"

    @abstractmethod
    def _length(self, server: Server) -> int: ...

    @abstractmethod
    def _vectors(self, forward: Forward) -> Tensor:
        """One for each row."""

    @abstractmethod
    def _terms(self, forward: Forward, shared: Tensor) -> Tensor:
        """What each row adds to the loss, given the server's vector for its class."""

    def personal_names(self, names: Collection[str], head: Collection[str]) -> Collection[str]:
        return names

    def first_server(self, server: Server, start: Callable[[int], Params]) -> Server:
        vectors = xp.zeros([server.num_classes, self._length(server)])
        return server.replace(
            state={"vectors": vectors, "is_known": xp.zeros([server.num_classes])}
        )

    def broadcast(self, server: Server) -> Tree:
        return server.state

    def begin(self, client: Client) -> Tree:
        shared = client.message
        return xp.zeros_like(shared["vectors"]), xp.zeros_like(shared["is_known"]), xp.zeros([])

    def step(self, client: Client, local: Tree, batch: Batch) -> Tree:
        sums, counts, seen = local
        shared = client.message
        classes = xp.one_hot(xp.reshape(batch.y, [-1]), counts.shape[0])

        def loss(forward: Forward) -> tuple[Tensor, Tensor]:
            terms = self._terms(forward, xp.matmul(classes, shared["vectors"]))
            is_known = xp.sum(classes * shared["is_known"], 1)
            return forward.loss + batch.mean(is_known * terms), self._vectors(forward)

        _, vectors = batch.gradient({}, loss, has_aux=True)
        seen = seen + batch.rows
        is_in_last_epoch = xp.astype(seen > client.rows - client.size, xp.float32)
        members = xp.permute_dims(classes, [1, 0]) * batch.mask * is_in_last_epoch
        return sums + xp.matmul(members, vectors), counts + xp.sum(members, 1), seen

    def end(self, client: Client, local: Tree) -> Reply:
        sums, counts, _ = local
        means = xp.divide_no_nan(sums, counts[:, None])
        return Reply(sums={"vectors": means, "senders": xp.astype(counts > 0, xp.float32)})

    def apply(self, server: Server, received: Received) -> Server:
        senders, before = received.sums["senders"], server.state
        means = xp.divide_no_nan(received.sums["vectors"], senders[:, None])
        vectors = xp.where(senders[:, None] > 0, means, before["vectors"])
        is_known = xp.maximum(before["is_known"], xp.minimum(senders, 1.0))
        return server.replace(state={"vectors": vectors, "is_known": is_known})


@register("fedproto")
class FedProto(_ClassMeans):
    """FedProto (Tan et al., 2022): each class's features are drawn to its prototype.

    With h the features before the last layer, the loss gains λ · mean((h − P_y)²). A client
    predicts with its own last layer.
    """

    strength: float = setting(1.0, "λ; 0 is local training.", at_least=0, flag="fedproto_lambda")

    uses_features: ClassVar[bool] = True

    def _length(self, server: Server) -> int:
        return server.num_features

    def _vectors(self, forward: Forward) -> Tensor:
        return forward.features

    def _terms(self, forward: Forward, shared: Tensor) -> Tensor:
        return self.strength * xp.mean(xp.square(forward.features - shared), 1)


@register("feddistill")
class FedDistill(_ClassMeans):
    """FedDistill (Jeong et al., 2018): each class's outputs are drawn to the clients' mean.

    With t_y the mean probabilities for rows of the class y, the loss gains λ · CE(softmax(z), t_y).
    """

    strength: float = setting(1.0, "λ; 0 is local training.", at_least=0, flag="feddistill_lambda")

    uses_logits: ClassVar[bool] = True

    def _length(self, server: Server) -> int:
        return server.num_classes

    def _vectors(self, forward: Forward) -> Tensor:
        return xp.exp(xp.nn.log_softmax(class_logits(forward.outputs)))

    def _terms(self, forward: Forward, shared: Tensor) -> Tensor:
        return -self.strength * xp.sum(shared * xp.nn.log_softmax(class_logits(forward.outputs)), 1)
