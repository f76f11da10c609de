"""Fits a run's corruption to its task."""

import numpy as np

from fedopt.data.clients import FederatedData
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.population.corruption import Poison, Victim
from fedopt.rounds.loader import ClientLoader
from fedopt.rounds.messages import JobData


def _victim(data: FederatedData, loader: ClientLoader, sample: JobData) -> Victim:
    stored = loader.clients[int(sample.facts[0])].get("x")
    # A table of 64 columns is no image of 8 by 8.
    shape = stored.shape[1:] if isinstance(stored, np.ndarray) and not data.input_names else None
    return Victim(sample.x, loader.classes, shape)


def poison(
    config: Config, data: FederatedData, loader: ClientLoader, sample: JobData
) -> Poison | None:
    """What corrupted clients do to their rows, if anything."""
    if config.attack is None:
        return None
    clients = config.training.clients_per_round
    attackers = max(round(clients * config.behaviour.corrupted_fraction), 1)
    if objection := config.attack.objection(clients, attackers):
        raise FlagError(
            "corruption", f"is {config.resolved.selected['corruption']}, which {objection}"
        )
    return config.attack.poison(_victim(data, loader, sample))


def trigger(
    config: Config, data: FederatedData, loader: ClientLoader, sample: JobData
) -> Poison | None:
    return None if config.attack is None else config.attack.trigger(_victim(data, loader, sample))
