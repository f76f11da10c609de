"""Trains a small model's clients with recorded steps.

A small step is mostly Python, which only one thread can run at a time. A recorded step is one
call, and gives the same bits, so it never matters which steps were recorded. Only code that is
known to be pure comes here: a recording would freeze whatever Python did beside its ops.
"""

import collections
import logging
import threading
from collections.abc import Hashable, Sequence

from fedopt import nest, trees, xp
from fedopt.algorithms.base import Client
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.recording import Program, Unrecordable, ops_of, recorded
from fedopt.models.turn import Turn
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState, JobData, Outcome
from fedopt.rounds.scoring import full_mask

_log = logging.getLogger(__name__)

# Recording costs about as much as it saves in this many steps.
_STEPS_BEFORE_RECORDING = 32
_MOST_RECORDINGS = 128
_NOT_TENSORS = {"optimizer", "server_optimizer", "loss", "gradient", "key"}


def _flat(template: Tree, tree: Tree) -> list[Tensor]:
    return nest.in_order(tree, template)


_like = nest.like


def _layout(tensors: Sequence[Tensor]) -> Hashable:
    return tuple([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors])


class Replayer:
    def __init__(self, side: ClientSide) -> None:
        self._side = side
        self.obstacle: str | None = None
        """Why the steps run in Python from now on."""
        self.recordings: dict[Hashable, Program] = {}
        self._uses: collections.Counter[Hashable] = collections.Counter()
        self._lock = threading.Lock()

    def try_step(self, sent: Broadcast, work: JobData, memory: ClientState) -> None:
        """Sets `obstacle` if a step has an op that cannot be recorded."""
        client = self._side.client(sent, work, memory)
        start, rows = self._side.begin(sent, client, memory), (work.x, work.y, full_mask(work.y))
        template = (_given(sent, client), start, rows)
        try:
            ops_of(self._on_leaves(sent, client, template), _flat(template, template))
        except Unrecordable as reason:
            self.obstacle = str(reason)

    def train(self, sent: Broadcast, work: JobData, memory: ClientState) -> Outcome:
        side = self._side
        self._give_up(side.spec.model.impurity())
        if self.obstacle:
            return side.train(sent, work, memory)
        client = side.client(sent, work, memory)
        progress = self._steps(sent, client, work, side.begin(sent, client, memory))
        return side.end(sent, client, memory, progress)

    def _give_up(self, reason: str | None) -> None:
        if reason and not self.obstacle:
            self.obstacle = reason
            _log.info("Steps are no longer replayed: %s.", reason)

    def _on_leaves(self, sent: Broadcast, client: Client, template: Tree) -> Program:
        """A step without keys, from and to flat lists of tensors."""

        def step(leaves: Sequence[Tensor]) -> list[Tensor]:
            (weights, fields), before, batch = _like(template, leaves)
            keyless, given = client.replace(key=None, **fields), sent._replace(weights=weights)
            return _flat(before, self._side.step(given, keyless, before, batch, None, Turn()))

        return step

    def _steps(self, sent: Broadcast, client: Client, work: JobData, start: Progress) -> Progress:
        side, given, rows = self._side, _given(sent, client), (work.x, work.y, full_mask(work.y))
        template = (given, start, rows)
        fixed, on_leaves = _flat(given, given), self._on_leaves(sent, client, template)
        kind = (*[path for path, _ in trees.named_leaves(template, "")], _layout(fixed))

        # Between steps the progress stays flat, as building its tree would cost a tenth of a step.
        def step(number: int, batch: Tree, progress: Sequence[Tensor]) -> Sequence[Tensor]:
            varying = [*progress, *_flat(rows, batch)]
            inputs = fixed + varying
            if program := self._recording((kind, _layout(varying)), on_leaves, inputs):
                return program(inputs)
            before, key = _like(start, progress), xp.random.step_key(work.key, number)
            return _flat(start, side.step(sent, client, before, batch, key, Turn()))

        return _like(start, side.over_batches(step, _flat(start, start), rows, work))

    def _recording(self, kind: Hashable, step: Program, inputs: list[Tensor]) -> Program | None:
        """The recording for this kind of step, once the kind is common."""
        with self._lock:
            if kind not in self.recordings and len(self.recordings) < _MOST_RECORDINGS:
                self._uses[kind] += 1
                if self._uses[kind] == _STEPS_BEFORE_RECORDING:
                    try:
                        self.recordings[kind] = recorded(step, inputs)
                    except Unrecordable as reason:
                        self._give_up(str(reason))
            return self.recordings.get(kind)


def _given(sent: Broadcast, client: Client) -> Tree:
    """The tensors that stay the same through a client's steps."""
    fields = {k: v for k, v in vars(client).items() if k not in _NOT_TENSORS and v is not None}
    return sent.weights, fields
