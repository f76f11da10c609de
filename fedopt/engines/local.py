"""What the engines of both frameworks share: a block of clients on each core or device."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from fedopt import backend
from fedopt.backend import Params, Tree
from fedopt.engines import devices, runtime
from fedopt.engines.base import Engine, Group, Item, Value
from fedopt.engines.debugging import InThisThread
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FlagError
from fedopt.rounds import blocks as planning
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    RoundInputs,
    State,
    Summary,
)
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import Block, Trained, TrainingSetup

# Sizes decide how work is cut up, never a timing or a flag: results must repeat.
_MOST_WEIGHTS_IN_A_STACK = 64_000_000
_MOST_REMEMBERED_BYTES_IN_A_BLOCK = 8 * 2**20

BlockTrainer = Callable[[int, Sequence[Block], ClientStateStore], Iterator[Trained]]


class ExchangeFunctions(Protocol):
    """One exchange's functions from `rounds`, made ready for a framework."""

    partial_grows: bool

    @property
    def broadcast(self) -> Callable[[State, RoundInputs], Broadcast]: ...

    @property
    def zero(self) -> Callable[[], Accumulator]: ...

    @property
    def merge(self) -> Callable[[Accumulator, Accumulator], Accumulator]: ...

    @property
    def apply(self) -> Callable[[State, Accumulator, RoundInputs, Tree], tuple[State, Summary]]: ...

    def train(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Trained: ...


class Functions(Protocol):
    """A recipe's functions, as `Scorer` and `rounds.personal` have them. They take NumPy rows."""

    scorer: Scorer

    def exchange(self, index: int) -> ExchangeFunctions: ...

    def evaluate(self, weights: Params, x: Tree, y: np.ndarray, batch_size: int) -> Tree: ...

    def outputs(self, weights: Params, x: Tree) -> Tree: ...

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> Tree: ...

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params: ...


class LocalEngine(Engine):
    """It is its own `Scoring`. A subclass supplies the framework's `Functions`."""

    def __init__(self, setup: TrainingSetup, settings: ExecutionSettings) -> None:
        self.setup, self.settings, self.scoring = setup, settings, self
        self._runtime = runtime.of(setup.backend)
        self._devices = setup.devices
        self.is_accelerated = devices.is_accelerator(self._devices[0])
        self.model_size = setup.model_size
        if settings.stack_clients and not setup.spec.can_stack(setup.backend):
            raise FlagError(
                "stack_clients", "is set, but this algorithm, model or optimizer cannot stack."
            )
        self._frozen = {}
        for device in self._devices:
            with self._runtime.on(device):
                self._frozen[device] = self._runtime.placed(setup.frozen)
        with self.on_server():
            self.functions = self._functions(self._frozen[self._devices[0]])
        self.scorer = self.functions.scorer
        # A second thread prepares a GPU's next block while it works.
        wanted = settings.threads or (2 * len(self._devices) if self.is_accelerated else None)
        threads = min(wanted or settings.thread_count, runtime.most_threads())
        self._pool = InThisThread() if settings.debug else ThreadPoolExecutor(threads, "fedopt")
        self._ahead = 0 if settings.debug else 2 * threads + 4
        self.parallelism = max(settings.thread_count, settings.workers or 1)
        self.train_blocks: BlockTrainer = self._train_on_threads
        self.closing = contextlib.ExitStack()
        self.closing.callback(self._pool.shutdown, wait=False, cancel_futures=True)

    @abstractmethod
    def _functions(self, frozen: Params) -> Functions:
        """Called once, on the server's device."""

    @abstractmethod
    def stacks(self, clients: int) -> bool:
        """Whether a block of this many clients takes each step together."""

    @abstractmethod
    def fewest_records(self) -> int:
        """Fewer in a block would not pay for the call."""

    def stack_plan(self, jobs: Sequence[Job], most: int) -> list[list[Job]]:
        """On a GPU, for stacks of at most so many clients."""
        return planning.plan_stacks(jobs, self.setup.loader.size, most)

    def close(self) -> None:
        self.closing.close()

    # Scheduling

    def _spread(
        self, function: Callable[[Tree, Item], Value], jobs: Iterable[tuple[Tree, Item]]
    ) -> Iterator[Value]:
        """Deals the jobs to the devices in turn. Neighbours that share a tree share its copies."""
        latest: dict[str, tuple[Tree, Tree]] = {}

        def placed() -> Iterator[tuple[str, Tree, Item]]:
            for device, (shared, item) in zip(itertools.cycle(self._devices), jobs):
                if device != self._devices[0]:
                    if device not in latest or latest[device][0] is not shared:
                        with self._runtime.on(device):
                            latest[device] = shared, self._runtime.placed(shared)
                    shared = latest[device][1]
                yield device, shared, item

        def run(job: tuple[str, Tree, Item]) -> Value:
            device, shared, item = job
            with self._runtime.on(device):
                return function(shared, item)

        return planning.map_in_order(self._pool, run, placed(), self._ahead)

    def map(
        self, function: Callable[[Tree, Item], Value], shared: Tree, items: Iterable[Item]
    ) -> Iterator[Value]:
        return self._spread(function, ((shared, item) for item in items))

    def _whole(self, weights: Params) -> Params:
        """With the frozen weights of the device that this thread is on."""
        return {**self._frozen[backend.place.get().device or self._devices[0]], **weights}

    # Training

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        with self.on_server():
            return self.functions.exchange(exchange).broadcast(state, inputs)

    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        plans = [self._plan(group.jobs, store) for group in groups]
        blocks = [
            Block(group.sent, group.round_num, jobs)
            for group, plan in zip(groups, plans, strict=True)
            for jobs in plan
        ]
        results = self.train_blocks(exchange, blocks, store)

        def partials(group: Group, plan: list[list[Job]]) -> Iterator[Accumulator]:
            for jobs, trained in zip(plan, results, strict=False):
                for job, kept in zip(jobs, trained.memories, strict=False):
                    group.new_states.stage(job.client, kept)
                yield trained.partial

        for group, plan in zip(groups, plans, strict=True):
            yield self.merge(exchange, partials(group, plan))

    def _plan(self, jobs: Sequence[Job], memory: ClientStateStore) -> list[list[Job]]:
        size_of, shares = self.setup.loader.size, len(self._devices)
        if self.is_accelerated and self.stacks(len(jobs)):
            most = min(_MOST_WEIGHTS_IN_A_STACK // self.model_size, -(-len(jobs) // shares))
            return self.stack_plan(jobs, most)
        fewest_records = self.fewest_records()
        if shares > 1:
            fewest_records = min(fewest_records, sum(map(size_of, jobs)) // shares)
        most_clients = max(_MOST_REMEMBERED_BYTES_IN_A_BLOCK // memory.bytes_per_client, 1)
        return planning.plan(jobs, size_of, fewest_records, most_clients)

    def _train_on_threads(
        self, exchange: int, blocks: Sequence[Block], memory: ClientStateStore
    ) -> Iterator[Trained]:
        def train(sent: Broadcast, block: Block) -> Trained:
            memories = [memory.get(job.client) for job in block.jobs]
            return self.train_block(exchange, block._replace(sent=sent), memories)

        return self._spread(train, ((block.sent, block) for block in blocks))

    def train_block(self, exchange: int, block: Block, memories: Sequence[ClientState]) -> Trained:
        """On the device that this thread is on."""
        loader = self.setup.loader_for(exchange)
        if loader.is_private and any(job.secret is None for job in block.jobs):
            raise FlagError("protocol", "must get a private run's jobs from `fed.jobs`.")
        works = [loader.pick(block.round_num, job) for job in block.jobs]
        sent = block.sent._replace(weights=self._whole(block.sent.weights))
        functions = self.functions.exchange(exchange)
        return functions.train(sent, works, memories, self.stacks(len(works)))

    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        functions = self.functions.exchange(exchange)
        if not functions.partial_grows:
            partials = self._by_device(functions, partials)
        remaining = iter(partials) if len(self._devices) == 1 else map(self.to_device, partials)
        with self.on_server():
            if (first := next(remaining, None)) is None:
                return functions.zero()
            return planning.fold_pairwise(functions.merge, itertools.chain([first], remaining))

    def _by_device(
        self, functions: ExchangeFunctions, partials: Iterable[Accumulator]
    ) -> Iterable[Accumulator]:
        """Each device adds up its own blocks, so only one sum a round leaves it."""
        sums: dict[str, Accumulator] = {}
        for device, partial in zip(itertools.cycle(self._devices), partials):
            with self._runtime.on(device):
                sums[device] = functions.merge(sums[device], partial) if device in sums else partial
        return sums.values()

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        own = self.setup.server_data(int(inputs.round_num), self._frozen[self._devices[0]])
        with self.on_server():
            state, summary = self.functions.exchange(exchange).apply(state, partial, inputs, own)
        return state, self.to_host(summary)

    # Scoring

    def evaluate(self, weights: Params, x: Tree, y: np.ndarray, batch_size: int) -> np.ndarray:
        return self.to_host(self.functions.evaluate(self._whole(weights), x, y, batch_size))

    def outputs(self, weights: Params, x: Tree) -> Tree:
        return self.to_host(self.functions.outputs(self._whole(weights), x))

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> tuple[np.ndarray, Tree]:
        return self.to_host(self.functions.scored_outputs(self._whole(weights), x, y))

    def call(self, function: Callable[[Params], Value], weights: Params) -> Value:
        return function(self._whole(weights))

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        whole = sent._replace(weights=self._whole(sent.weights))
        return {**sent.weights, **self.functions.personal_weights(whole, work, memory)}
