"""Trains a buffer's clients, which began from different versions of the model.

A client trains when its update is due and not when it begins, so that a client at work costs only
its share of a version. Idle threads take on clients of later buffers, which changes no result.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fedopt.engines.base import Engine, Group
from fedopt.rounds import tampering
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Accumulator, Broadcast, ClientState
from fedopt.rounds.state_store import ClientStateStore


class Arrival(NamedTuple):
    began: int
    """The round whose broadcast it was sent."""
    job: Job


class _Wave(NamedTuple):
    """Clients of one buffer that need nothing of each other. Waves train in their sorted order."""

    waits_for_honest: bool
    earlier_turns: int
    """In the same buffer. They leave it the memory that it starts from."""


class _Group(NamedTuple):
    """A wave's clients that share a version, and so can share blocks."""

    due: int
    began: int
    jobs: tuple[Job, ...]


class _Held(dict[int, ClientState]):
    """New states, which count only once their buffer is due."""

    def stage(self, client: int, memory: ClientState) -> None:
        self[client] = memory


_FIRST_WAVE = _Wave(False, 0)


class Buffers:
    def __init__(self, engine: Engine, memory: ClientStateStore) -> None:
        self._engine, self._memory = engine, memory
        self._early: dict[_Group, tuple[Accumulator, _Held]] = {}

    def replies(
        self,
        round_num: int,
        buffers: Sequence[Sequence[Arrival]],
        versions: Mapping[int, Broadcast],
    ) -> Accumulator:
        """That of the first buffer, which is this round's. New memories are left staged."""
        partials: list[Accumulator] = []
        is_informed = False
        for wave, groups in sorted(self._waves(round_num, buffers[0]).items()):
            if wave.waits_for_honest and not is_informed:
                partials, is_informed = [self._engine.merge(0, partials)], True
                attackers = sum(arrival.job.is_corrupted for arrival in buffers[0])
                versions = {
                    began: tampering.informed(sent, partials[0], attackers)
                    for began, sent in versions.items()
                }
            if due := [group for group in groups if group not in self._early]:
                later = self._later(round_num, buffers) if wave == _FIRST_WAVE else ()
                self._train([*due, *later], versions)
            for partial, held in map(self._early.pop, groups):
                partials.append(partial)
                for client, kept in held.items():
                    self._memory.stage(client, kept)
        return self._engine.merge(0, partials)

    def _waves(self, due: int, buffer: Sequence[Arrival]) -> dict[_Wave, list[_Group]]:
        waits = self._engine.setup.spec.shows_honest_updates
        turns: Counter[int] = Counter()
        jobs: dict[_Wave, dict[int, list[Job]]] = defaultdict(lambda: defaultdict(list))
        for began, job in buffer:
            jobs[_Wave(waits and job.is_corrupted, turns[job.client])][began].append(job)
            if self._memory.is_used:
                turns[job.client] += 1
        return {
            wave: [_Group(due, began, tuple(own)) for began, own in sorted(by_version.items())]
            for wave, by_version in jobs.items()
        }

    def _later(self, round_num: int, buffers: Sequence[Sequence[Arrival]]) -> Iterator[_Group]:
        """Groups of later buffers whose version and memories are known already."""
        unsettled: set[int] = set()
        for due, (before, buffer) in enumerate(itertools.pairwise(buffers), round_num + 1):
            if self._memory.is_used:
                unsettled.update(arrival.job.client for arrival in before)
            for group in self._waves(due, buffer).get(_FIRST_WAVE, ()):
                is_known = unsettled.isdisjoint(job.client for job in group.jobs)
                if is_known and group.began <= round_num and group not in self._early:
                    yield group

    def _train(self, groups: Sequence[_Group], versions: Mapping[int, Broadcast]) -> None:
        held = [_Held() for _ in groups]
        asked = [
            Group(versions[group.began], group.began, group.jobs, states)
            for group, states in zip(groups, held, strict=True)
        ]
        partials = self._engine.train(0, asked, self._memory)
        self._early |= zip(groups, zip(partials, held, strict=True), strict=True)
