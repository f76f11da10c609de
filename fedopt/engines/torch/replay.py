"""Trains a small model's clients with recorded steps.

A small step is mostly Python, which only one thread can run at a time. A recorded step is one
call, and gives the same bits, so it never matters which steps were recorded. That is checked at a
recording's first use and once in each round; after a failure, every step runs in Python.
"""

import collections
import threading
from collections.abc import Callable, Hashable, Sequence

from fedopt import trees, xp
from fedopt.algorithms.base import Client
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.recording import Program, recorded
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, Memory, Outcome, Work
from fedopt.rounds.scoring import full_mask
from fedopt.xp.torch import torch

# Recording costs about as much as it saves in this many steps.
_STEPS_BEFORE_RECORDING = 32
_MOST_PROGRAMS = 128
_NOT_TENSORS = {"optimizer", "server_optimizer", "loss", "key"}


def _flat(tree: Tree) -> list[Tensor]:
    """The leaves in the order that `_like` takes them."""
    leaves: list[Tensor] = []
    trees.map_leaves(leaves.append, tree)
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


class Replayer:
    def __init__(self, side: ClientSide) -> None:
        self._side = side
        self.is_faithful = not side.recipe.algorithm.uses_client_loss
        self.programs: dict[Hashable, Program] = {}
        self._uses: collections.Counter[Hashable] = collections.Counter()
        self._unchecked: set[Hashable] = set()
        self._checked_round = -1.0
        self._lock = threading.Lock()

    def train(self, sent: Broadcast, work: Work, memory: Memory) -> Outcome:
        side = self._side
        if not self.is_faithful:
            return side.train(sent, work, memory)
        client = side.client(sent, work, memory)
        progress = self._steps(sent, client, work, side.begin(sent, client, memory))
        return side.end(sent, client, memory, progress)

    def _steps(self, sent: Broadcast, client: Client, work: Work, start: Progress) -> Progress:
        own = {k: v for k, v in vars(client).items() if k not in _NOT_TENSORS and v is not None}
        fixed, round_num = _flat((sent.weights, own)), float(sent.round_num)

        def step(number: int, batch: Tree, progress: Progress) -> Progress:
            def in_python() -> Progress:
                key = xp.random.fold_in(work.key, number)
                return self._side.step(sent, client, progress, batch, key)

            def without_keys(leaves: Sequence[Tensor]) -> list[Tensor]:
                weights, fields, before, rows = _like((sent.weights, own, progress, batch), leaves)
                keyless = client.replace(key=None, **fields)
                after = self._side.step(sent._replace(weights=weights), keyless, before, rows, None)
                return _flat(trees.map_leaves(lambda _, leaf: leaf, before, after))

            inputs = fixed + _flat((progress, batch))
            if not self.is_faithful or not all(map(torch.is_tensor, inputs)):
                return in_python()
            layout = _layout(inputs)
            with self._lock:
                program = self.programs.get(layout)
                if program is None:
                    self._count(layout, without_keys, inputs)
                elif layout in self._unchecked or round_num > self._checked_round:
                    self._check(program, inputs, progress, in_python)
                    self._unchecked.discard(layout)
                    self._checked_round = max(round_num, self._checked_round)
            if program is None or not self.is_faithful:
                return in_python()
            return _like(progress, program(inputs))

        rows = (work.x, work.y, full_mask(work.y))
        return xp.fold_batches(step, start, rows, self._side.recipe.batch_size)

    def _count(self, layout: Hashable, step: Program, inputs: Sequence[Tensor]) -> None:
        if len(self.programs) == _MOST_PROGRAMS:
            return
        self._uses[layout] += 1
        if self._uses[layout] == _STEPS_BEFORE_RECORDING:
            try:
                self.programs[layout] = recorded(step, inputs)
                self._unchecked.add(layout)
            except Exception:
                # A mistake of the user's shows when the step runs in Python.
                self.is_faithful = False

    def _check(
        self,
        program: Program,
        inputs: Sequence[Tensor],
        progress: Progress,
        in_python: Callable[[], Progress],
    ) -> None:
        expected = _flat(trees.map_leaves(lambda _, leaf: leaf, progress, in_python()))
        self.is_faithful &= _same_bits(program(inputs), expected)
