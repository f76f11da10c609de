"""Ray actors that train blocks of clients, and the team that replaces those that are lost."""

import collections
import contextlib
import hashlib
import heapq
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedopt import backend, trees
from fedopt.backend import Tree
from fedopt.engines import runtime
from fedopt.engines.local import LocalEngine
from fedopt.engines.ray import cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FedoptError, InputError
from fedopt.records import frozen
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Broadcast, ClientState
from fedopt.rounds.training_setup import Block, Trained, TrainingSetup

_log = logging.getLogger(__name__)

_MOST_LOSSES = 3
_SECONDS_BEFORE_A_WARNING = 120


def description_of(setup: TrainingSetup) -> dict[str, str]:
    """What must agree between the driver and a worker, by what it is called in an error."""
    data = hashlib.sha256("\0".join(setup.loader.clients.ids).encode())
    for rows in trees.leaves((setup.sample.x, setup.sample.y)):
        data.update(np.asarray(rows).tobytes())
    parts = vars(setup.spec).items()
    return {
        f"version of {backend.NAMES[setup.backend]}": runtime.of(setup.backend).version(),
        "data": data.hexdigest(),
        "frozen weights": frozen.fingerprint(setup.frozen),
        **{name: f"{type(part).__module__}.{type(part).__qualname__}" for name, part in parts},
    }


class Preparation(NamedTuple):
    """How a worker sets the run up."""

    rebuild: Callable[[str], TrainingSetup]
    make_engine: Callable[[TrainingSetup, ExecutionSettings], LocalEngine]
    settings: ExecutionSettings
    folder: str


class BlockWorker:
    """Runs in a Ray actor."""

    def prepare(self, preparation: Preparation) -> dict[str, str]:
        runtime.claim_process()
        # Plug-ins that are modules are looked for there.
        with contextlib.suppress(OSError):
            os.chdir(preparation.folder)
        settings = preparation.settings
        self._engine = preparation.make_engine(preparation.rebuild(str(settings.devices)), settings)
        return description_of(self._engine.setup)

    def train(
        self,
        sent: Broadcast,
        exchange: int,
        round_num: int,
        jobs: Sequence[Job],
        memories: Sequence[ClientState],
    ) -> Trained:
        engine = self._engine
        with engine.on_server():
            block = Block(engine.to_device(sent), round_num, jobs)
            return engine.to_host(engine.train_block(exchange, block, memories))


class Team:
    """Workers join as they become ready, so a round never waits for any one of them."""

    def __init__(
        self, allotment: cluster.Allotment, preparation: Preparation, expected: dict[str, str]
    ) -> None:
        self._allotment, self._preparation, self._expected = allotment, preparation, expected
        self._idle: list[Any] = []
        self._calls: dict[Any, tuple[Any, int | None]] = {}
        """Each unfinished call's actor and block; no block while the actor gets ready."""
        self._failed_starts = 0
        for _ in range(allotment.workers):
            self._recruit()

    def _recruit(self) -> None:
        actor = cluster.start_actor(BlockWorker, self._allotment)
        self._calls[actor.prepare.remote(self._preparation)] = (actor, None)

    def share(self, tree: Tree) -> object:
        """An argument that each node fetches once."""
        import ray

        return ray.put(tree)

    def train(self, blocks: int, arguments_of: Callable[[int], tuple]) -> Iterator[Trained]:
        """Each block's result, in order. Few are held at once, so that memory stays level."""
        waiting, ahead = list(range(blocks)), 2 * self._allotment.workers + 4
        finished: dict[int, Tree] = {}
        losses: collections.Counter[int] = collections.Counter()
        for wanted in range(blocks):
            while True:
                while self._idle and waiting and waiting[0] < wanted + ahead:
                    actor, number = self._idle.pop(), heapq.heappop(waiting)
                    self._calls[actor.train.remote(*arguments_of(number))] = (actor, number)
                if wanted in finished:
                    break
                block, result = self._next_result()
                if block is None:
                    continue
                if isinstance(result, Exception):
                    losses[block] += 1
                    _give_up_after(losses[block], "training the same clients", result)
                    heapq.heappush(waiting, block)
                else:
                    finished[block] = result
            yield finished.pop(wanted)

    def _next_call(self) -> Any:
        import ray

        warn_at: float | None = time.monotonic() + _SECONDS_BEFORE_A_WARNING
        while not (ready := ray.wait(list(self._calls), timeout=1)[0]):
            none_works = all(block is None for _, block in self._calls.values())
            if none_works and warn_at is not None and time.monotonic() > warn_at:
                _log.warning("No Ray worker is ready yet. `ray status` shows what is free.")
                warn_at = None
        return ready[0]

    def _next_result(self) -> tuple[int | None, Any]:
        """The block of the next call to end, and its result or the error that lost it."""
        import ray

        call = self._next_call()
        actor, block = self._calls.pop(call)
        try:
            result = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            ray.kill(actor)
            if not isinstance(error.cause, FedoptError):
                raise
            if block is None:
                if getattr(error.cause, "name", None) == "devices":
                    raise InputError(
                        f"A Ray worker was given a GPU, and cannot use it: {error.cause} "
                        "To train on the cluster's CPUs, set --devices=cpu."
                    ) from None
                raise _unlike(f"cannot set the run up: {error.cause}") from None
            raise error.cause from None
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            self._failed_starts += block is None
            _give_up_after(self._failed_starts // self._allotment.workers, "starting", error)
            _log.warning("A Ray worker was lost. Another takes over, and the result is the same.")
            self._recruit()
            return block, error
        self._idle.append(actor)
        if block is None:
            self._failed_starts = 0
            for what, ours in self._expected.items():
                if result.get(what) != ours:
                    raise _unlike(f"does not have this process's {what}.")
        return block, result

    def dismiss(self) -> None:
        import ray

        for actor in [*self._idle, *(actor for actor, _ in self._calls.values())]:
            ray.kill(actor)


def _give_up_after(losses: int, doing: str, error: Exception) -> None:
    if losses >= _MOST_LOSSES:
        raise FedoptError(
            f"Ray's workers died {losses} times while {doing}. Are they short of memory? {error}"
        )


def _unlike(problem: str) -> InputError:
    return InputError(
        f"A Ray worker {problem}\nEvery node needs the same environment, and the data and "
        "plug-ins at the same paths. A component of your own must be registered in a --plugin."
    )
