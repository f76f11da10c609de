"""One run across machines: a local engine, with its blocks of clients trained by Ray's workers.

The blocks and the order in which they are folded are the local run's, and so are the results.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from fedopt.backend import Tree
from fedopt.engines.base import Engine
from fedopt.engines.local import LocalEngine
from fedopt.engines.ray import cluster
from fedopt.engines.ray.workers import Preparation, Team, description_of
from fedopt.engines.settings import ExecutionSettings
from fedopt.rounds import synchronous
from fedopt.rounds.feed import Cohort, Visit
from fedopt.rounds.memory import ClientMemory
from fedopt.rounds.messages import Broadcast, Controls, Partial, State, Summary
from fedopt.rounds.workload import Block, Trained, Workload


class RayEngine(Engine):
    """A `Trainer` that leaves all but `train` to the local engine, of whichever framework."""

    def __init__(
        self,
        workload: Workload,
        settings: ExecutionSettings,
        rebuild: Callable[[str], Workload],
        make_local: Callable[[Workload, ExecutionSettings], LocalEngine],
    ) -> None:
        with contextlib.ExitStack() as stack:
            allotment = stack.enter_context(cluster.connected(settings))
            theirs = dataclasses.replace(settings, devices=allotment.device, threads=1)
            preparation = Preparation(rebuild, make_local, theirs, str(Path.cwd()))
            # The workers get ready while this process traces its own graphs.
            self._team = Team(allotment, preparation, description_of(workload))
            stack.callback(self._team.dismiss)
            self._local = make_local(workload, settings)
            stack.callback(self._local.close)
            self._closing = stack.pop_all()
        self.workload, self.scoring = workload, self._local

    def exchange(
        self, index: int, state: State, controls: Controls, cohort: Cohort, memory: ClientMemory
    ) -> tuple[State, Summary]:
        return synchronous.run_exchange(self, index, state, controls, cohort, memory)

    def train(
        self, exchange: int, blocks: Sequence[Block], memory: ClientMemory
    ) -> Iterator[Trained]:
        shared: dict[int, object] = {}

        def arguments_of(number: int) -> tuple:
            sent, round_num, visits = blocks[number]
            if id(sent) not in shared:
                shared[id(sent)] = self._team.share(self.to_host(sent))
            memories = [memory.get(visit.client) for visit in visits]
            return shared[id(sent)], exchange, round_num, visits, memories

        for partial, memories in self._team.train(len(blocks), arguments_of):
            yield Trained(self.to_device(partial), memories)

    def broadcast(self, exchange: int, state: State, controls: Controls) -> Broadcast:
        return self._local.broadcast(exchange, state, controls)

    def plan(self, visits: Sequence[Visit], memory: ClientMemory) -> list[list[Visit]]:
        return self._local.plan(visits, memory)

    def fold(self, exchange: int, partials: Iterable[Partial]) -> Partial:
        return self._local.fold(exchange, partials)

    def apply(
        self, exchange: int, state: State, partial: Partial, controls: Controls
    ) -> tuple[State, Summary]:
        return self._local.apply(exchange, state, partial, controls)

    def to_device(self, tree: Tree) -> Tree:
        return self._local.to_device(tree)

    def to_host(self, tree: Tree) -> Tree:
        return self._local.to_host(tree)

    def close(self) -> None:
        self._closing.close()
