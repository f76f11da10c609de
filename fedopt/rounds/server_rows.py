"""What the server can do with rows of its own. It trains on them as a client would."""

import dataclasses

from fedopt import trees, xp
from fedopt.algorithms.base import Batch, Exchange
from fedopt.algorithms.types import ServerRows
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.models.turn import Turn
from fedopt.rounds.batches import BatchPasses
from fedopt.rounds.client import ClientSide, plainly_trained
from fedopt.rounds.messages import Broadcast, ServerData
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.scoring import Scorer


class RowsOnServer:
    def __init__(
        self, spec: RoundSpec, exchange: Exchange, scorer: Scorer, sent: Broadcast, own: ServerData
    ) -> None:
        self._spec = dataclasses.replace(spec, batch_size=min(spec.batch_size, spec.server_size))
        self._exchange, self._scorer = exchange, scorer
        self._sent = sent._replace(weights={**own.frozen, **sent.weights})
        self._work, self._memory = own.work, own.memory

    def rows(self) -> ServerRows:
        return ServerRows(
            self._spec.server_size, self._batch, self._loss, self._train, self._update
        )

    def _need_labels(self) -> None:
        if not self._spec.has_server_labels:
            raise InputError(
                "A component uses the task's loss on the server's rows, so its class must set "
                'server_rows = "labelled".'
            )

    def _batch(self, key: Tensor, size: int) -> Batch:
        spec, size = self._spec, min(size, self._spec.server_size)
        _, places = xp.top_k(xp.random.uniform([spec.server_size], key), size)
        rows = trees.map_leaves(lambda part: xp.take(part, places), self._work.data)
        masked = (*spec.model.loaded(*rows), xp.ones([size]))
        step_key = xp.random.step_key(key, 0)
        passes = BatchPasses(spec, self._scorer, self._sent.weights, {}, masked, step_key, Turn())
        batch = passes.batch()

        def gradient(params: Params, loss: Tree = None, has_aux: bool = False) -> Tree:
            if loss is None:
                self._need_labels()
            return batch.gradient(params, loss, has_aux)

        return dataclasses.replace(batch, gradient=gradient)

    def _loss(self, params: Params) -> Tensor:
        self._need_labels()
        weights, size = {**self._sent.weights, **params}, self._spec.batch_size
        x, y = self._work.data
        return self._scorer.mean_loss(self._scorer.evaluate(weights, x, y, size))

    def _train(self, params: Params) -> Params:
        self._need_labels()
        sent = self._sent._replace(weights={**self._sent.weights, **params})
        return plainly_trained(self._spec, self._scorer, sent, self._work).local.params

    def _update(self) -> Params:
        self._need_labels()
        algorithm = self._spec.algorithm
        if algorithm.has_memory() and algorithm.memory_shapes_update:
            raise InputError(
                "The server is to train as a client would, but this algorithm's updates depend on "
                "what a client remembers, and the server remembers nothing. Use fedavg or fedprox."
            )
        side = ClientSide(self._spec, self._exchange, self._scorer)
        return side.train(self._sent, self._work, self._memory).reply.update
