"""Builds a run's aggregator, and makes the checks of it that need the model or the data."""

import logging
import math

from fedopt import machine
from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.aggregators.mean import Mean
from fedopt.engines import devices, runtime
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.machine import GIB
from fedopt.privacy.base import Sampling
from fedopt.rounds.messages import is_used
from fedopt.rounds.round_spec import Mixing
from fedopt.rounds.staleness import Discounted
from fedopt.rounds.training_setup import TrainingSetup

_log = logging.getLogger(__name__)

# Merging holds the parts beside the whole.
_BYTES_PER_GATHERED_NUMBER = 12


def _clipping(config: Config) -> Clipping:
    """Of updates. With example-level privacy the bound is that of each row's gradient instead."""
    return Clipping() if config.privacy.per_example else config.clipping


def aggregator_of(config: Config, population: int) -> Aggregator:
    """Clipping comes after compression, which could otherwise take an update past the bound."""
    if config.protocol.is_serverless:
        return Mean()
    clients, rounds = config.training.clients_per_round, config.training.total_rounds
    aggregator = config.premix.around(config.aggregator, config.protocol.compared(clients) or 1)
    if config.protocol.stale:
        aggregator = Discounted(aggregator)
    if config.privacy.per_client:
        sampling = Sampling(population, clients)
        aggregator = config.privacy.aggregator(aggregator, config.clipping, sampling, rounds)
    else:
        aggregator = _clipping(config).around(aggregator)
    return config.feedback.around(aggregator, config.compression)


def mixing_of(config: Config) -> Mixing | None:
    if not config.protocol.is_serverless:
        return None
    return Mixing(config.compression, _clipping(config), config.premix, config.aggregator)


def check_privacy(config: Config, setup: TrainingSetup) -> None:
    """Refuses releases that the flags alone do not show. `ClientSide` looks at the reply."""
    if (coverage := config.coverage) is None:
        return
    spec, memory = setup.spec, setup.memory
    coverage.check_state(
        spec.algorithm,
        statistics=spec.roles.statistics,
        personal_weights=bool(memory.personal),
        memory=is_used(memory.algorithm),
        optimizers=is_used(memory.optimizers),
    )


def _room(setup: TrainingSetup) -> tuple[str, int]:
    """The device that holds the server, in words, and its bytes."""
    device = setup.devices[0]
    if devices.is_accelerator(device) and (room := runtime.of(setup.backend).memory_of(device)):
        return f"The server's device, {device},", room
    return "This machine", machine.total_memory()


def check_room(config: Config, setup: TrainingSetup) -> None:
    """Says so before the first round if the cohort's updates will not fit in memory."""
    clients = config.training.clients_per_round
    parameters = sum(math.prod(setup.state.weights[n].shape) for n in setup.spec.roles.params)
    needed = setup.spec.aggregator.bytes_held(clients, parameters)
    flag = "aggregator" if needed else "algorithm"
    if setup.spec.gathers_replies:
        needed += _BYTES_PER_GATHERED_NUMBER * clients * parameters
    if not needed:
        return
    holder, room = _room(setup)
    cost = (
        f"is {config.resolved.selected[flag]}, which holds {clients:,} updates of "
        f"{parameters:,} numbers at once, in up to {needed / GIB:,.1f} GiB. {holder} has "
        f"{room / GIB:,.1f} GiB."
    )
    if needed > room:
        other = ", or use mean" if flag == "aggregator" else ""
        raise FlagError(flag, f"{cost} Lower --clients_per_round{other}.")
    if needed > room / 4:
        _log.warning("--%s %s", flag, cost)
