"""Builds what draws a run's cohorts, and finds the noise that its examples need."""

import logging

from fedopt.data.clients import ClientData
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.population.selection import Population
from fedopt.privacy import examples
from fedopt.privacy.base import Sampling
from fedopt.protocols.cohorts import Cohorts
from fedopt.rounds.loader import ClientLoader
from fedopt.rounds.round_spec import RowNoise

_log = logging.getLogger(__name__)

_HUGE_POPULATION = 5_000_000


def cohorts_of(config: Config, clients: ClientData, secret: int | None = None) -> Cohorts:
    """`secret` is that of a private run without --dp_seed."""
    training, selection, privacy = config.training, config.selection, config.privacy
    seed, sampler, of_batches = training.client_datasets_random_seed, None, None
    if privacy.per_client:
        seed = seed if secret is None else secret
        sampler = privacy.sampler(Sampling(len(clients), training.clients_per_round), selection)
    if privacy.per_example:
        of_batches = privacy.dp_seed if secret is None else secret
    may_be_fast = sampler is None or privacy.follows_uniform_fast
    if len(clients) >= _HUGE_POPULATION and selection.is_default and may_be_fast:
        _log.warning(
            "Each round goes through all %s clients to pick its cohort. "
            "--selection=uniform_fast gives each the same chance, in no time.",
            f"{len(clients):,}",
        )
    wanted = config.protocol.selected(training.clients_per_round, len(clients))
    assert seed is not None
    population = Population(clients, seed)
    return Cohorts(
        population, selection, wanted, config.behaviour, training.seed, sampler, of_batches
    )


def row_noise(config: Config, loader: ClientLoader) -> RowNoise | None:
    """With a target, the cohorts are drawn in advance, as they are no secret."""
    privacy, bound = config.privacy, config.clipping.clip_norm
    if not privacy.per_example:
        return None
    assert bound is not None
    if privacy.dp_noise_multiplier is not None:
        return RowNoise(bound, privacy.dp_noise_multiplier)
    rounds = max(config.training.total_rounds, 1)
    turns = config.protocol.planned_turns(cohorts_of(config, loader.clients), rounds)
    if turns is None:
        raise FlagError(
            "dp_target_epsilon",
            "needs to know how often each client will train, and "
            f"--protocol={config.resolved.selected['protocol']} does not say. Set "
            "--dp_noise_multiplier instead.",
        )
    sizes = {client: size for client in turns if (size := loader.clients.size(client))}
    exposures = (
        examples.Exposure(loader.chance(size), turns[client] * loader.steps_for(size))
        for client, size in sizes.items()
    )
    return RowNoise(bound, examples.least_noise(privacy, exposures))
