"""Who trains in each round, and how well."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fedopt import rng
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.population.protocols import Synchronous
from fedopt.population.selection import Call, Population, Uniform
from fedopt.privacy.base import Sampling
from fedopt.records.metrics import Row
from fedopt.rounds.loader import ClientLoader, Cohort, Job

_log = logging.getLogger(__name__)

_HUGE_POPULATION = 5_000_000

Losses = Callable[[Sequence[int]], np.ndarray]


def corrupted_clients(population: int, fraction: float, seed: int) -> np.ndarray:
    """A mask over the population. A larger fraction adds clients to a smaller one's."""
    count = math.floor(fraction * population + 0.5)
    if count == 0:
        raise FlagError(
            "corrupted_fraction", f"is {fraction}, which is none of {population} clients. Raise it."
        )
    return rng.generator(seed, "corruption").permutation(population) < count


def _no_losses(clients: Sequence[int]) -> np.ndarray:
    raise FlagError("selection", "calls call.losses, so it must set uses_losses.")


class Cohorts:
    """Samples each round's clients, and decides which straggle, drop out or are corrupted."""

    def __init__(self, config: Config, loader: ClientLoader, secret: int | None = None) -> None:
        training, population = config.training, len(loader.clients)
        assert training.client_datasets_random_seed is not None
        self._seed, self._behaviour, self._loader = training.seed, config.behaviour, loader
        self._selection = config.selection
        seed = training.client_datasets_random_seed if secret is None else secret
        self._population = Population(loader.clients, seed)
        self._wanted = training.clients_per_round
        if isinstance(config.protocol, Synchronous):
            self._wanted = config.protocol.started(self._wanted, population)
        self._selection.check(population, self._wanted)
        self._private_sampler = None
        if config.privacy.flag is not None:
            sampling = Sampling(population, training.clients_per_round)
            self._private_sampler = config.privacy.sampler(sampling, self._selection)
        self._corrupted = None
        if fraction := config.behaviour.corrupted_fraction:
            self._corrupted = corrupted_clients(population, fraction, training.seed)
        may_be_fast = config.privacy.flag is None or config.privacy.follows_uniform_fast
        if population >= _HUGE_POPULATION and type(self._selection) is Uniform and may_be_fast:
            _log.warning(
                "Each round goes through all %s clients to pick its cohort. "
                "--selection=uniform_fast picks by the same law, in no time.",
                f"{population:,}",
            )

    def order(self, round_num: int, taken: int) -> Iterator[int]:
        """The clients that the selection wants in this round, the most wanted first."""
        call = Call(self._population, round_num, self._wanted, taken, _no_losses)
        return self._checked(self._selection.order(call))

    def _checked(self, order: Iterable[int]) -> Iterator[int]:
        named, population = set(), len(self._population)
        for client in order:
            if not isinstance(client, int | np.integer) or not 0 <= client < population:
                raise FlagError(
                    "selection", f"names {client!r}, but clients are 0 to {population - 1}."
                )
            if client in named:
                raise FlagError("selection", f"names client {client} twice in one order.")
            named.add(client)
            yield int(client)

    def draw(self, round_num: int, losses: Losses | None = None) -> tuple[Cohort, Row]:
        """Those that start a synchronous round, and the columns that describe them."""
        taken = (round_num - 1) * self._wanted
        call = Call(self._population, round_num, self._wanted, taken, losses or _no_losses)
        if self._private_sampler is not None:
            clients: Iterable[int] = self._private_sampler(call)
        else:
            clients = itertools.islice(self._checked(self._selection.order(call)), self._wanted)
        asked = [self.job(round_num, c) for c in clients if self._loader.clients.size(c)]
        jobs = [job for job in asked if not self.drops_out(round_num, job)]
        return Cohort(round_num, jobs), self.counts(jobs, len(asked) - len(jobs))

    def job(self, round_num: int, client: int, turn: int = 0) -> Job:
        job = Job(client, self.is_corrupted(client), turn=turn)
        if self._happens("straggler", self._behaviour.straggler_probability, round_num, job):
            return job._replace(progress=self._uniform("progress", round_num, job))
        return job

    def is_corrupted(self, client: int) -> bool:
        return self._corrupted is not None and bool(self._corrupted[client])

    def drops_out(self, round_num: int, job: Job) -> bool:
        return self._happens("dropout", self._behaviour.dropout_probability, round_num, job)

    def counts(self, jobs: Sequence[Job], dropouts: int | None = None) -> Row:
        """The columns that count the clients whose updates arrive."""
        row: Row = {}
        if self._behaviour.dropout_probability and dropouts is not None:
            row["train/dropouts"] = dropouts
        if self._behaviour.straggler_probability:
            row["train/stragglers"] = sum(job.progress is not None for job in jobs)
        if self._corrupted is not None:
            row["train/corrupted_clients"] = sum(job.is_corrupted for job in jobs)
        return row | {"train/num_clients": len(jobs)}

    def _happens(self, purpose: str, chance: float, round_num: int, job: Job) -> bool:
        return chance > 0 and self._uniform(purpose, round_num, job) < chance

    def _uniform(self, purpose: str, round_num: int, job: Job) -> float:
        return rng.generator(self._seed, purpose, *job.address(round_num)).random()
