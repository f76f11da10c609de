import math
from typing import ClassVar, Literal

from fedopt import Params, Tensor, Tree, optimizers, setting, trees, xp
from fedopt.algorithms import (
    Batch,
    FedAvg,
    Forward,
    Received,
    Replies,
    Server,
    class_logits,
    register,
)

_LONGEST_GRADIENT = 5.0


@register("feddf")
class FedDF(FedAvg):
    """FedDF (Lin et al., 2020): the server distils the clients' models into their average.

    On batches of the server's rows, the teacher is the softmax of the mean of the clients' logits.
    A new Adam in each round minimises KL(teacher, student), at a rate that falls as a cosine.
    """

    steps: int = setting(100, "The server's steps in a round; 0 is FedAvg.", at_least=0)
    learning_rate: float = setting(1e-3, "Adam's rate at the first of those steps.", above=0)
    batch_size: int = setting(128, "Rows in the server's batch.", at_least=1)

    server_rows: ClassVar[Literal["unlabelled"]] = "unlabelled"
    gathers_replies: ClassVar[bool] = True
    uses_classes: ClassVar[bool] = True
    uses_logits: ClassVar[bool] = True

    def _teacher(self, sent: Params, each: Replies, batch: Batch) -> Tensor:
        def logits(client: Tensor) -> Tensor:
            own = {name: sent[name] - update[client] for name, update in each.update.items()}
            own |= {name: values[client] for name, values in each.statistics.items()}
            return class_logits(batch.forward(own).outputs)

        clients = xp.rows(each.weight)
        total = xp.loop(clients - 1, lambda i, so_far: so_far + logits(i + 1), logits(0))
        return xp.exp(xp.nn.log_softmax(total / xp.astype(clients, xp.float32)))

    def apply(self, server: Server, received: Received) -> Server:
        each = received.each
        assert each is not None
        averaged = server.stepped(received.update)
        adam = optimizers.get("adamw", epsilon=1e-8, bias_correction=True)  # PyTorch's Adam.

        def distil(step: Tensor, student: Tree) -> Tree:
            params, state = student
            batch = server.rows.batch(xp.random.fold_in(server.key, step), self.batch_size)
            teacher = self._teacher(server.params, each, batch)

            def loss(forward: Forward) -> Tensor:
                guess = xp.nn.log_softmax(class_logits(forward.outputs))
                return -batch.mean(xp.sum(teacher * guess, 1))

            grads = batch.gradient(params, loss)
            grads = trees.scale(
                grads, _LONGEST_GRADIENT / xp.maximum(trees.norm(grads), _LONGEST_GRADIENT)
            )
            progress = xp.asarray(step, xp.float32) / max(self.steps, 1)
            rate = self.learning_rate * (1 + xp.cos(math.pi * progress)) / 2
            return adam.update(grads, state, params, rate)

        # A round without replies has no teacher.
        steps = xp.where(received.clients > 0, self.steps, 0)
        params, _ = xp.loop(steps, distil, (averaged.params, adam.init(averaged.params)))
        return averaged.replace(params=params)
