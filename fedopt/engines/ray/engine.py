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
from fedopt.rounds.loader import Cohort, Job
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import Block, Trained, TrainingSetup


class RayEngine(Engine):
    """A `Trainer` that leaves all but `train` to the local engine, of whichever framework."""

    def __init__(
        self,
        setup: TrainingSetup,
        settings: ExecutionSettings,
        rebuild: Callable[[str], TrainingSetup],
        make_local: Callable[[TrainingSetup, ExecutionSettings], LocalEngine],
    ) -> None:
        with contextlib.ExitStack() as stack:
            allotment = stack.enter_context(cluster.connected(settings))
            theirs = dataclasses.replace(settings, devices=allotment.device, threads=1)
            preparation = Preparation(rebuild, make_local, theirs, str(Path.cwd()))
            # The workers get ready while this process traces its own graphs.
            self._team = Team(allotment, preparation, description_of(setup))
            stack.callback(self._team.dismiss)
            self._local = make_local(setup, settings)
            stack.callback(self._local.close)
            self._closing = stack.pop_all()
        self.setup, self.scoring = setup, self._local

    def exchange(
        self,
        index: int,
        state: State,
        inputs: RoundInputs,
        cohort: Cohort,
        memory: ClientStateStore,
    ) -> tuple[State, Summary]:
        return synchronous.run_exchange(self, index, state, inputs, cohort, memory)

    def train(
        self, exchange: int, blocks: Sequence[Block], memory: ClientStateStore
    ) -> Iterator[Trained]:
        shared: dict[int, object] = {}

        def arguments_of(number: int) -> tuple:
            sent, round_num, jobs = blocks[number]
            if id(sent) not in shared:
                shared[id(sent)] = self._team.share(self.to_host(sent))
            memories = [memory.get(job.client) for job in jobs]
            return shared[id(sent)], exchange, round_num, jobs, memories

        for partial, memories in self._team.train(len(blocks), arguments_of):
            yield Trained(self.to_device(partial), memories)

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        return self._local.broadcast(exchange, state, inputs)

    def plan(self, jobs: Sequence[Job], memory: ClientStateStore) -> list[list[Job]]:
        return self._local.plan(jobs, memory)

    def fold(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        return self._local.fold(exchange, partials)

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        return self._local.apply(exchange, state, partial, inputs)

    def to_device(self, tree: Tree) -> Tree:
        return self._local.to_device(tree)

    def to_host(self, tree: Tree) -> Tree:
        return self._local.to_host(tree)

    def close(self) -> None:
        self._closing.close()
