"""Trains a small model's clients with recordings of a turn's beginning, its steps and its end.

A small step is mostly Python, which only one thread can run at a time. A recorded one is one call,
and gives the same bits, so it never matters which were recorded. Only code that is known to be pure
comes here: a recording would freeze whatever Python did beside its ops. Between calls all stays in
flat lists, as building the trees would cost as much as the calls.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from fedopt import nest, xp
from fedopt.algorithms.base import Client
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.recording import Program, Unrecordable, ops_of, recorded
from fedopt.engines.torch.summing import Contribution
from fedopt.models.turn import Turn
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState, JobData, Outcome
from fedopt.rounds.scoring import full_mask
from fedopt.xp.torch import torch
from fedopt.xp.torch.random import StepKey, step_key

# Recording costs about as much as it saves in this many calls.
_CALLS_BEFORE_RECORDING = 16
_MOST_RECORDINGS = 128
_MOST_STEPS_IN_A_CALL, _MOST_OPS_IN_A_CALL = 8, 1500


class Leaves:
    """A tree's tensors, with all that a recording assumes of them."""

    __slots__ = ("layout", "tensors")

    def __init__(self, tensors: Sequence[Tensor], layout: Hashable = None) -> None:
        self.tensors = list(tensors)
        self.layout = layout or tuple([(one.shape, one.stride(), one.dtype) for one in tensors])

    def __add__(self, other: "Leaves") -> "Leaves":
        return Leaves(self.tensors + other.tensors, (self.layout, other.layout))


class _Part:
    """`function(key, *trees)`, from and to leaves. A recording gets no key."""

    def __init__(self, function: Callable[..., Tree], *example: Tree) -> None:
        self._function, self._example = function, nest.map_leaves(lambda _: None, example)
        self.recordings: dict[Hashable, tuple[Program, Hashable]] = {}
        self._uses: collections.Counter[Hashable] = collections.Counter()
        self._lock = threading.Lock()
        self.template = nest.map_leaves(lambda _: None, function(0, *example))
        self.obstacle: str | None = None
        """Why it runs in Python."""
        try:
            calls, _ = ops_of(functools.partial(self._on_leaves, None), nest.in_order(example))
            self.ops = len(calls)
        except Unrecordable as reason:
            self.obstacle = str(reason)

    def _on_leaves(self, key: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
        result = self._function(key, *nest.like(self._example, tensors))
        return [xp.asarray(leaf) for leaf in nest.in_order(result, self.template)]

    def __call__(self, inputs: Leaves, key: Tensor = None) -> Leaves:
        if known := self.recordings.get(inputs.layout) or self._recorded_if_common(inputs):
            program, layout = known
            return Leaves(program(inputs.tensors), layout)
        return Leaves(self._on_leaves(key, inputs.tensors))

    def _recorded_if_common(self, inputs: Leaves) -> tuple[Program, Hashable] | None:
        with self._lock:
            if self.obstacle or len(self.recordings) >= _MOST_RECORDINGS:
                return None
            self._uses[kind := inputs.layout] += 1
            if self._uses[kind] == _CALLS_BEFORE_RECORDING:
                try:
                    program, outputs = recorded(
                        functools.partial(self._on_leaves, None), inputs.tensors
                    )
                    self.recordings[kind] = program, Leaves(outputs).layout
                except Unrecordable as reason:
                    self.obstacle = str(reason)
            return self.recordings.get(kind)


def _own(work: JobData, memory: ClientState) -> Tree:
    return torch.from_numpy(np.append(work.facts, len(work.y))), memory


class Replayer:
    """Its works and memories are on the device already."""

    def __init__(
        self, side: ClientSide, sent: Broadcast, work: JobData, memory: ClientState
    ) -> None:
        """From one client's turn of one step."""
        self._side, spec = side, side.spec
        given = sent._replace(honest=()), _own(work, memory)
        self._given = nest.map_leaves(lambda _: None, given)
        batch = spec.model.loaded(work.x, work.y)
        self._are_loaded = batch[0] is not work.x
        self._batch = nest.map_leaves(lambda _: None, batch)
        self.begin = _Part(self._begin, *given)
        start = self._begin(0, *given)
        self.step = _Part(self._steps, *given, start, batch, ())
        self._has_dropout = self.step.obstacle is not None
        if self._has_dropout:
            self.step = _Part(self._steps, *given, start, batch, _words(0, range(1)))
        self.finish = _Part(self._finish, *given, start) if spec.has_plain_uploads else None

    def _client(self, key: Tensor, sent: Broadcast, own: Tree) -> Client:
        facts, memory = own
        return self._side.client(sent, JobData((), (), key, None, facts[:-1]), memory, facts[-1])

    def _begin(self, key: Tensor, sent: Broadcast, own: Tree) -> Progress:
        return self._side.begin(sent, self._client(key, sent, own), own[1])

    def _steps(
        self, key: Tensor, sent: Broadcast, own: Tree, progress: Progress, rows: Tree, words: Tree
    ) -> Progress:
        """Only the trial gives a key, as a step that needs one is not replayed."""
        client = self._client(key, sent, own)

        def step(number: int, batch: Tree, before: Progress) -> Progress:
            own_key = StepKey(key, words[number].unbind()) if torch.is_tensor(words) else key
            batch = (*batch, full_mask(batch[1]))
            return self._side.step(sent, client, before, batch, own_key, Turn())

        if self._are_loaded:
            return step(0, rows, progress)
        return xp.fold_batches(step, progress, rows, self._side.spec.batch_size)

    def _end(self, key: Tensor, sent: Broadcast, own: Tree, progress: Progress) -> Outcome:
        return self._side.end(sent, self._client(key, sent, own), own[1], progress)

    def _finish(self, key: Tensor, sent: Broadcast, own: Tree, progress: Progress) -> Contribution:
        outcome = self._end(key, sent, own, progress)
        return Contribution(*self._side.contribute(sent, outcome, key, [0.0, 1.0]))

    def shared(self, sent: Broadcast) -> Leaves:
        return Leaves(nest.in_order(sent._replace(honest=()), self._given[0]))

    def _trained(self, shared: Leaves, work: JobData, memory: ClientState) -> Leaves:
        given = shared + Leaves(nest.in_order(_own(work, memory), self._given[1]))

        def steps(numbers: range, rows: list[Tensor], progress: Leaves) -> Leaves:
            words = [_words(work.key, numbers)] if self._has_dropout else []
            return self.step(given + progress + Leaves(rows + words))

        def step(number: int, batch: Tree, progress: Leaves) -> Leaves:
            return steps(range(number, number + 1), nest.in_order(batch[:2], self._batch), progress)

        progress = self.begin(given, work.key)
        if self._are_loaded:
            masked = work.x, work.y, full_mask(work.y)
            return given + self._side.over_batches(step, progress, masked, work)
        rows = nest.in_order((work.x, work.y), self._batch)
        for numbers, places in self._stretches(work):
            progress = steps(numbers, [part[places] for part in rows], progress)
        return given + progress

    def _stretches(self, work: JobData) -> Iterator[tuple[range, slice]]:
        """The steps and rows of each call: 8, 4, 2 or 1 full batches, or a short one."""
        size, total, epoch = self._side.spec.batch_size, len(work.y), int(work.epoch_rows)
        most = min(_MOST_STEPS_IN_A_CALL, _MOST_OPS_IN_A_CALL // self.step.ops)
        number = start = 0
        while start < total:
            left = min(total - start, epoch - start % epoch)
            count = 2 ** (max(min(left // size, most), 1).bit_length() - 1)
            stop = start + min(count * size, left)
            yield range(number, number + count), slice(start, stop)
            number, start = number + count, stop

    def outcome(self, shared: Leaves, work: JobData, memory: ClientState) -> Outcome:
        tensors = self._trained(shared, work, memory).tensors
        return self._end(work.key, *nest.like((*self._given, self.begin.template), tensors))

    def contribution(self, shared: Leaves, work: JobData, memory: ClientState) -> list[Tensor]:
        """The leaves of `finish.template`."""
        assert self.finish is not None
        return self.finish(self._trained(shared, work, memory), work.key).tensors


def _words(key: Tensor, numbers: range) -> Tensor:
    return torch.from_numpy(np.array([step_key(key, n).words for n in numbers], np.int32))
