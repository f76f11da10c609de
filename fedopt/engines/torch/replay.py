"""Trains a small model's clients with recorded steps.

A small step is mostly Python, which only one thread can run at a time. A recorded step is one
call, and gives the same bits, so it never matters which steps were recorded. That is checked at a
recording's first use and once in each round; after a failure, every step runs in Python.
"""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from fedopt import trees, xp
from fedopt.algorithms.base import Client
from fedopt.backend import Tensor, Tree
from fedopt.engines import unkeyed
from fedopt.engines.torch.recording import Program, recorded
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, Memory, Outcome, Work
from fedopt.rounds.scoring import full_mask
from fedopt.xp.torch import torch

# Recording costs about as much as it saves in this many steps.
_STEPS_BEFORE_RECORDING = 32
_MOST_RECORDINGS = 128
_NOT_TENSORS = {"optimizer", "server_optimizer", "loss", "gradient", "key"}


def _flat(template: Tree, tree: Tree) -> list[Tensor]:
    """The tree's leaves, in the template's order."""
    leaves: list[Tensor] = []
    trees.map_leaves(lambda _, leaf: leaves.append(leaf), template, tree)
    return leaves


def _like(template: Tree, leaves: Sequence[Tensor]) -> Tree:
    remaining = iter(leaves)
    return trees.map_leaves(lambda _: next(remaining), template)


def _layout(tensors: Sequence[Tensor]) -> Hashable:
    return tuple([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors])


def _same_bits(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return _layout(first) == _layout(second) and all(
        torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in pairs
    )


@dataclass
class _Recording:
    program: Program
    is_checked: bool = False


class Replayer:
    def __init__(self, side: ClientSide) -> None:
        self._side = side
        self.is_faithful = not side.recipe.algorithm.uses_client_loss
        self.recordings: dict[Hashable, _Recording] = {}
        self._uses: collections.Counter[Hashable] = collections.Counter()
        self._checked_round = -1.0
        self._lock = threading.Lock()

    def train(self, sent: Broadcast, work: Work, memory: Memory) -> Outcome:
        side = self._side
        if self.is_faithful:
            try:
                client = side.client(sent, work, memory)
                progress = self._steps(sent, client, work, side.begin(sent, client, memory))
                return side.end(sent, client, memory, progress)
            except Exception:
                # Training is pure, so it can start again. A user's mistake will show below.
                self.is_faithful = False
        return side.train(sent, work, memory)

    def _steps(self, sent: Broadcast, client: Client, work: Work, start: Progress) -> Progress:
        side, round_num = self._side, float(sent.round_num)
        fields = {k: v for k, v in vars(client).items() if k not in _NOT_TENSORS and v is not None}
        given, rows = (sent.weights, fields), (work.x, work.y, full_mask(work.y))
        template = (given, start, rows)
        fixed = _flat(given, given)
        kind = (*[path for path, _ in trees.named_leaves(template, "")], _layout(fixed))

        def without_keys(leaves: Sequence[Tensor]) -> list[Tensor]:
            (weights, fields), before, batch = _like(template, leaves)
            keyless = client.replace(key=None, **fields)
            after = side.step(sent._replace(weights=weights), keyless, before, batch, None)
            return _flat(start, after)

        # Between steps the progress stays flat, as building its tree would cost a tenth of a step.
        def step(number: int, batch: Tree, progress: Sequence[Tensor]) -> Sequence[Tensor]:
            def in_python() -> list[Tensor]:
                key = xp.random.fold_in(work.key, number)
                return _flat(start, side.step(sent, client, _like(start, progress), batch, key))

            varying = [*progress, *_flat(rows, batch)]
            inputs = fixed + varying
            recording = self._recording((kind, _layout(varying)), without_keys, inputs)
            if recording is None:
                return in_python()
            self._check(recording, inputs, in_python, round_num)
            return recording.program(inputs)

        return _like(start, side.over_batches(step, _flat(start, start), rows, work))

    def _recording(self, kind: Hashable, step: Program, inputs: list[Tensor]) -> _Recording | None:
        """The recording for this kind of step, once the kind is common."""
        with self._lock:
            recording = self.recordings.get(kind)
            if recording is None and len(self.recordings) < _MOST_RECORDINGS:
                self._uses[kind] += 1
                if self._uses[kind] == _STEPS_BEFORE_RECORDING:
                    before = unkeyed.generator_states()
                    recording = self.recordings[kind] = _Recording(recorded(step, inputs))
                    self.is_faithful &= unkeyed.generator_states() == before
            return recording

    def _check(
        self,
        recording: _Recording,
        inputs: list[Tensor],
        in_python: Callable[[], list[Tensor]],
        round_num: float,
    ) -> None:
        with self._lock:
            if self.is_faithful and (not recording.is_checked or round_num > self._checked_round):
                self.is_faithful = _same_bits(recording.program(inputs), in_python())
                recording.is_checked = True
                self._checked_round = max(round_num, self._checked_round)
            if not self.is_faithful:
                raise RuntimeError("A recorded step differs from the step in Python.")
