"""Flags that a run would ignore because of its other flags."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fedopt.algorithms.base import Algorithm
from fedopt.flags.table import Flag


class Ignored(NamedTuple):
    """Why a flag has no say."""

    reason: str
    """Follows "--flag is set, but"."""
    fixed: Any = None
    """The value that holds all the same, if any. It may be given, and it is logged."""


def ignored_flags(
    table: Mapping[str, Flag],
    values: Mapping[str, Any],
    selected: Mapping[str, str],
    classes: Mapping[str, Any],
) -> dict[str, Ignored]:
    """By name. `values` need not be checked yet."""
    reasons = {**dict(_dependents(values)), **classes["task"].ignored_flags(values)}
    ignored = {name: Ignored(reason) for name, reason in reasons.items()}
    algorithm, prefix = classes["algorithm"], f"--algorithm={selected['algorithm']}"
    if values.get("client_steps_per_round") is not None:
        ignored["client_epochs_per_round"] = Ignored("so is --client_steps_per_round. Drop one.")
    if values.get("model") is not None:
        reason = "--model takes the place of the task's model. Drop one."
        ignored |= {name: Ignored(reason) for name, flag in table.items() if _picks_model(flag)}
    if not _remembers(algorithm, values):
        ignored["max_client_state_mb"] = Ignored(f"{prefix} keeps nothing on clients. Drop it.")
    if _is_private(values):
        ignored["client_weighting"] = Ignored("privacy needs uniform weights. Drop it.", "uniform")
    elif not classes["aggregator"].is_weighted:
        reason = f"--aggregator={selected['aggregator']} weighs all clients alike. Drop it."
        ignored["client_weighting"] = Ignored(reason, "uniform")
    for parts, lack in _lacks(algorithm):
        for name, flag in table.items():
            if name in parts or flag.section.attribute in parts:
                ignored[name] = Ignored(f"{prefix} {lack}. Drop it.")
    if not algorithm.takes_local_steps or algorithm.pools_clients:
        ignored["client_epochs_per_round"] = ignored["client_epochs_per_round"]._replace(fixed=1)
    if weighting := algorithm.fixed_weighting:
        reason = f"{prefix} has {weighting} weights. Drop it."
        ignored["client_weighting"] = Ignored(reason, weighting)
    return ignored


def _lacks(algorithm: type[Algorithm]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Sections and flags that the algorithm does not read, with the reason."""
    local_work = ("client_epochs_per_round", "client_steps_per_round")
    if not algorithm.uses_client_optimizer:
        yield ("client_optimizer", "client_transforms"), "has no client optimizer"
    if not algorithm.takes_local_steps:
        yield ("client_lr_schedule", "personalization", *local_work), "takes no steps on clients"
    if not algorithm.uses_server_optimizer:
        server = ("server_optimizer", "server_transforms", "server_lr_schedule")
        yield server, "has no server optimizer"
    if not algorithm.uses_aggregator:
        yield ("aggregator", "compression", "clipping"), "sends no update to aggregate"
    if algorithm.pools_clients:
        cohorts = ("clients_per_round", "client_datasets_random_seed", "max_elements_per_client")
        yield (
            (*cohorts, *local_work, "behaviour", "personal_weights"),
            "makes one pass over all rows",
        )


def _picks_model(flag: Flag) -> bool:
    return flag.section.attribute == "task" and flag.spec.name == "model_id"


def _remembers(algorithm: type[Algorithm], values: Mapping[str, Any]) -> bool:
    has_memory = algorithm.init_memory is not Algorithm.init_memory
    return has_memory or algorithm.is_personal or bool(values.get("personal_weights"))


def _is_private(values: Mapping[str, Any]) -> bool:
    return any(
        values.get(f"dp_{name}") is not None for name in ("noise_multiplier", "target_epsilon")
    )


def _dependents(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not _is_private(values):
        yield "dp_delta", "privacy is off. Set --dp_noise_multiplier or --dp_target_epsilon too."
    if values.get("clip_quantile") is None:
        yield "clip_learning_rate", "the bound is fixed. Set --clip_quantile too."
    if values.get("clip_norm") is None:
        for name in ("clip_quantile", "clip_learning_rate"):
            yield name, "nothing is clipped. Set --clip_norm to the first bound."
    if values.get("corruption") == "flip_labels":
        yield "corruption_scale", "--corruption is flip_labels, which scales nothing. Drop one."
    if not values.get("corrupted_fraction"):
        for name in ("corruption", "corruption_scale"):
            yield name, "no client is corrupted. Set --corrupted_fraction too."
