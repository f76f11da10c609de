"""The engine that trains in TFF's worker, and evaluates in this process."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import grpc
import numpy as np

from fedopt import trees
from fedopt.engines import runtime
from fedopt.engines.base import Engine, Group
from fedopt.engines.settings import ExecutionSettings
from fedopt.engines.tensorflow.engine import FrameworkEngine
from fedopt.engines.tensorflow.graphs import Signature
from fedopt.engines.tff.exchange import FederatedExchange
from fedopt.engines.tff.worker import MOST_MESSAGE_BYTES, TffWorker
from fedopt.errors import FedoptError
from fedopt.rounds import blocks
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import TrainingSetup


class TffEngine(Engine):
    """TFF runs a whole exchange as one computation, so all the work waits until `apply`."""

    def __init__(self, setup: TrainingSetup, settings: ExecutionSettings) -> None:
        self._local = FrameworkEngine(setup, settings)
        self.setup, self.scoring = setup, self._local
        spec, signature = setup.spec, Signature.of(setup)
        self.exchanges = [
            FederatedExchange(spec, exchange, self._local.scorer, signature)
            for exchange in spec.exchanges
        ]
        self._threads = min(settings.thread_count, runtime.most_threads())
        self._worker: TffWorker | None = None

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        return Broadcast(state.weights, (), (), inputs.client_lr, inputs.round_num)

    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        return (cast(Accumulator, (group, store)) for group in groups)

    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        raise FedoptError("--engine=tff trains one cohort at a time, from one model.")

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        cohort, memory = cast(tuple[Group, ClientStateStore], partial)
        loader = self.setup.loader_for(exchange)
        # In the native engine's order, so that an aggregator breaks ties alike on both.
        jobs = [job for block in blocks.plan(cohort.jobs, self.setup.loader.size) for job in block]
        clients, size = [], 0
        for job in jobs:
            clients.append((loader.load(cohort.round_num, job), memory.get(job.client)))
            size += sum(np.asarray(leaf).nbytes for leaf in trees.leaves(clients[-1]))
            if size > MOST_MESSAGE_BYTES:
                raise FedoptError(
                    f"The cohort of round {cohort.round_num} has over {MOST_MESSAGE_BYTES:,} bytes "
                    "of data, more than TFF can send. Go on with --engine=native."
                )
        # Started here, where whoever made the engine is already sure to close it.
        self._worker = self._worker or TffWorker(self._threads)
        try:
            with self._worker.in_use():
                at_server = (state, inputs, self.setup.frozen)
                state, summary, memories = self.exchanges[exchange](at_server, clients)
        except grpc.RpcError as error:
            raise FedoptError(f"TFF could not run the round: {error.details()}") from error
        if memory.is_used:
            for job, kept in zip(jobs, memories, strict=True):
                cohort.new_states.stage(job.client, kept)
        return state, self.to_host(summary)

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._local.close()
