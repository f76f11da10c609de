"""Builds a run's aggregator, and makes the checks of it that need the model or the data."""

import contextlib
import logging
import math
from pathlib import Path

from fedopt.aggregators.base import Aggregator
from fedopt.engines import devices, runtime
from fedopt.errors import FlagError
from fedopt.flags.combinations import unaccounted
from fedopt.flags.config import Config
from fedopt.privacy import accounting
from fedopt.privacy.mechanism import PrivateMean
from fedopt.rounds.messages import is_used
from fedopt.rounds.workload import Workload
from fedopt.tasks.base import Task

_log = logging.getLogger(__name__)

_GIB = 2**30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def aggregator_of(config: Config, population: int) -> Aggregator:
    """Clipping comes after compression, which could otherwise take an update past the bound."""
    privacy, clients = config.privacy, config.training.clients_per_round
    if privacy.flag is None:
        return config.compression.around(config.clipping.around(config.aggregator))
    noise = privacy.dp_noise_multiplier
    if noise is None:
        rounds = max(config.training.total_rounds, 1)
        noise = accounting.noise_for(
            privacy.dp_target_epsilon, clients / population, rounds, privacy.dp_delta
        )
    return config.compression.around(
        PrivateMean(config.aggregator, config.clipping, clients, noise)
    )


def check_privacy(config: Config, workload: Workload) -> None:
    """Refuses releases that the flags alone do not show. `ClientSide` looks at the reply."""
    if config.privacy.flag is None:
        return
    recipe, memory = workload.recipe, workload.memory
    if recipe.roles.statistics:
        raise unaccounted(config, "this model", "batch statistics")
    if memory.personal:
        raise unaccounted(config, "a client", "updates that its personal weights have shaped")
    if is_used(memory.algorithm) and recipe.algorithm.memory_shapes_update:
        raise unaccounted(config, "this algorithm", "what clients remember of earlier rounds")
    if recipe.algorithm.preliminaries():
        raise unaccounted(config, "this algorithm", "the replies of an extra exchange")
    if config.privacy.dp_delta * recipe.population >= 1:
        _log.warning(
            "--dp_delta is %g, which would allow publishing a client's data outright. "
            "Choose it well below 1/%d.",
            config.privacy.dp_delta,
            recipe.population,
        )
    if type(config.task).preprocessor is not Task.preprocessor:
        _log.warning("ε treats what this task's preprocessing takes from the data as public.")


def _machine_memory() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _room(workload: Workload) -> tuple[str, int]:
    """The device that holds the server, in words, and its bytes."""
    device = workload.devices[0]
    if devices.is_accelerator(device) and (room := runtime.of(workload.backend).memory_of(device)):
        return f"The server's device, {device},", room
    return "This machine", _machine_memory()


def check_room(config: Config, workload: Workload) -> None:
    """Says so before the first round if the cohort's updates will not fit in memory."""
    clients = config.training.clients_per_round
    parameters = sum(
        math.prod(workload.state.weights[n].shape) for n in workload.recipe.roles.params
    )
    needed = config.aggregator.bytes_held(clients, parameters)
    if not needed:
        return
    holder, room = _room(workload)
    cost = (
        f"is {config.resolved.selected['aggregator']}, which holds {clients:,} updates of "
        f"{parameters:,} numbers at once, in up to {needed / _GIB:,.1f} GiB. {holder} has "
        f"{room / _GIB:,.1f} GiB."
    )
    if needed > room:
        raise FlagError("aggregator", f"{cost} Lower --clients_per_round, or use mean.")
    if needed > room / 4:
        _log.warning("--aggregator %s", cost)
