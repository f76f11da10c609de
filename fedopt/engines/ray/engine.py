"""One run across machines: a local engine, with its blocks of clients trained by Ray's workers.

The blocks and the order in which they are merged are the local run's, and so are the results.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedopt.engines.local import LocalEngine
from fedopt.engines.ray import cluster
from fedopt.engines.ray.workers import Preparation, Team, description_of
from fedopt.engines.settings import ExecutionSettings
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import Block, Trained, TrainingSetup


def engine_on_ray(
    setup: TrainingSetup,
    settings: ExecutionSettings,
    rebuild: Callable[[str], TrainingSetup],
    make_local: Callable[[TrainingSetup, ExecutionSettings], LocalEngine],
) -> LocalEngine:
    with contextlib.ExitStack() as stack:
        allotment = stack.enter_context(cluster.connected(settings))
        theirs = dataclasses.replace(settings, devices=allotment.device, threads=1)
        preparation = Preparation(rebuild, make_local, theirs, str(Path.cwd()))
        # The workers get ready while this process traces its own graphs.
        team = Team(allotment, preparation, description_of(setup))
        stack.callback(team.dismiss)
        engine = make_local(setup, settings)
        engine.closing.push(stack.pop_all())

    def train(exchange: int, blocks: Sequence[Block], store: ClientStateStore) -> Iterator[Trained]:
        shared: dict[int, object] = {}

        def arguments_of(number: int) -> tuple:
            sent, round_num, jobs = blocks[number]
            if id(sent) not in shared:
                shared[id(sent)] = team.share(engine.to_host(sent))
            memories = [store.get(job.client) for job in jobs]
            return shared[id(sent)], exchange, round_num, jobs, memories

        for partial, memories in team.train(len(blocks), arguments_of):
            yield Trained(engine.to_device(partial), memories)

    engine.train_blocks = train
    return engine
