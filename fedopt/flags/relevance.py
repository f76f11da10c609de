"""Flags that a run would ignore because of its other flags."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fedopt.algorithms.base import Algorithm
from fedopt.flags.table import Flag
from fedopt.population.speeds import LOGNORMAL, Speeds
from fedopt.privacy import base as privacy
from fedopt.settings import settings_of

_SERVER = ("server_optimizer", "server_transforms", "server_lr_schedule")
_LASTING = "keep_client_optimizer_state"


class Ignored(NamedTuple):
    """Why a flag has no say."""

    reason: str
    """Follows "--flag is set, but"."""
    fixed: Any = None
    """The value that holds all the same, if any. It may be given, and it is logged."""


def _by_aggregation(
    table: Mapping[str, Flag],
    values: Mapping[str, Any],
    selected: Mapping[str, str],
    classes: Mapping[str, Any],
) -> dict[str, Ignored]:
    ignored, protects_clients = {}, privacy.unit_of(values) == "client"
    if protects_clients:
        ignored["client_weighting"] = Ignored("privacy needs uniform weights. Drop it.", "uniform")
    elif not classes["aggregator"].is_weighted:
        reason = f"--aggregator={selected['aggregator']} weighs all clients alike. Drop it."
        ignored["client_weighting"] = Ignored(reason, "uniform")
    is_defended = not classes["aggregator"].is_mean or values.get("clip_norm") is not None
    if (privacy.is_on(values) or not is_defended) and _is_ours(table["statistics_aggregation"]):
        reason = (
            "only a robust aggregator or clipping, without privacy, gives that choice. Drop it."
        )
        ignored["statistics_aggregation"] = Ignored(reason)
    if protects_clients and values.get("dp_seed") is None:
        reason = "a private run's cohorts must be secret. Drop it, or set --dp_seed too."
        ignored["client_datasets_random_seed"] = Ignored(reason)
    return ignored


def ignored_flags(
    table: Mapping[str, Flag],
    values: Mapping[str, Any],
    selected: Mapping[str, str],
    classes: Mapping[str, Any],
) -> dict[str, Ignored]:
    """By name. `values` need not be checked yet."""
    reasons = {name: why for name, why in _dependents(table, values) if _is_ours(table[name])}
    reasons |= classes["task"].ignored_flags(values)
    ignored = {name: Ignored(reason) for name, reason in reasons.items()}
    algorithm, prefix = classes["algorithm"], f"--algorithm={selected['algorithm']}"
    if values.get("client_steps_per_round") is not None:
        ignored["client_epochs_per_round"] = Ignored("so is --client_steps_per_round. Drop one.")
    for own in filter(values.get, ("client_model", "model")):
        reason = f"--{own} takes the place of the task's model. Drop one."
        ignored |= {name: Ignored(reason) for name, flag in table.items() if _picks_model(flag)}
    if not (_remembers(algorithm, values) or classes["protocol"].is_serverless):
        ignored["max_client_state_mb"] = Ignored(f"{prefix} keeps nothing on clients. Drop it.")
    if selected["compression"] == "none" and _is_ours(table["compression_error_feedback"]):
        reason = "nothing is compressed. Set --compression too."
        ignored["compression_error_feedback"] = Ignored(reason, False)
    unread, fixed = classes["protocol"].ignored_flags(values), classes["protocol"].fixed_flags()
    for name, flag in table.items() if unread else ():
        if why := unread.get(name) or unread.get(flag.section.attribute):
            ignored[name] = Ignored(why, fixed.get(name))
    ignored |= _by_aggregation(table, values, selected, classes)
    for parts, lack in _lacks(algorithm, values):
        for name, flag in table.items():
            if name in parts or flag.section.attribute in parts:
                ignored[name] = Ignored(f"{prefix} {lack}. Drop it.")
    if values.get("lora_aggregation") == "svd" and "lora_aggregation" not in ignored:
        reason = "--lora_aggregation=svd takes the place of the server's step. Drop one."
        ignored |= {
            n: Ignored(reason) for n, flag in table.items() if flag.section.attribute in _SERVER
        }
    if not algorithm.takes_local_steps or algorithm.pools_clients:
        ignored["client_epochs_per_round"] = ignored["client_epochs_per_round"]._replace(fixed=1)
    if weighting := algorithm.fixed_weighting:
        reason = f"{prefix} has {weighting} weights. Drop it."
        ignored["client_weighting"] = Ignored(reason, weighting)
    return ignored


def _lacks(
    algorithm: type[Algorithm], values: Mapping[str, Any]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Sections and flags that the algorithm does not read, with the reason."""
    local_work = ("client_epochs_per_round", "client_steps_per_round")
    if not algorithm.uses_client_optimizer:
        yield ("client_optimizer", "client_transforms", _LASTING), "has no client optimizer"
    if not algorithm.takes_local_steps:
        yield ("client_lr_schedule", "personalization", *local_work), "takes no steps on clients"
    if not algorithm.uses_server_optimizer:
        yield _SERVER, "has no server optimizer"
    if not algorithm.uses_aggregator:
        clipping = () if privacy.unit_of(values) == "example" else ("clipping",)
        yield (
            ("aggregator", "premix", "compression", "feedback", *clipping),
            "sends no update to aggregate",
        )
    if algorithm.trains_everyone(values):
        cohort = ("clients_per_round", "client_datasets_random_seed", "selection", "over_selection")
        yield cohort, "trains every client in every round"
    if algorithm.pools_clients:
        cohorts = ("clients_per_round", "client_datasets_random_seed", "max_elements_per_client")
        population = ("selection", "protocol", "speeds", "behaviour", "corruption")
        yield (
            (*cohorts, *local_work, *population, "personal_weights", _LASTING),
            "makes one pass over all rows",
        )


def _picks_model(flag: Flag) -> bool:
    return flag.section.attribute == "task" and flag.spec.name == "model_id"


def _remembers(algorithm: type[Algorithm], values: Mapping[str, Any]) -> bool:
    keeps = map(values.get, ("personal_weights", "compression_error_feedback", _LASTING))
    return algorithm.has_memory() or algorithm.is_personal or any(keeps)


def _is_ours(flag: Flag) -> bool:
    """Not if a plug-in's flag of another kind of component hides it."""
    return not flag.owners or flag.section.attribute in ("dp_mechanism", "protocol", "corruption")


def _dependents(table: Mapping[str, Flag], values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def flags_of(section: str) -> Iterator[str]:
        return (name for name, flag in table.items() if flag.section.attribute == section)

    if not privacy.is_on(values):
        for name in set(flags_of("dp_mechanism")).difference(privacy.SWITCHES):
            yield name, "privacy is off. Set --dp_noise_multiplier or --dp_target_epsilon too."
    if values.get("client_speeds") is None:
        for name in ("over_selection", "deadline_seconds"):
            yield name, "there is no clock. Set --client_speeds too."
    if values.get("client_speeds") != LOGNORMAL:
        for name in settings_of(Speeds).keys() - {"client_speeds"}:
            yield name, f"--client_speeds is not {LOGNORMAL}. Set that, or drop it."
    if values.get("keep_best") is None:
        yield "early_stopping_rounds", "no metric is named. Set --keep_best too."
    if values.get("debug"):
        for name in ("threads", "stack_clients"):
            yield name, "--debug trains one client at a time. Drop one."
    if not values.get("finetune_epochs"):
        for name in ("finetune_learning_rate", "finetune_frozen"):
            yield name, "nothing is fine-tuned. Set --finetune_epochs too."
    elif not values.get("freeze"):
        yield "finetune_frozen", "nothing is frozen. Set --freeze too."
    is_sgd = values.get("client_optimizer", "sgd") == "sgd"
    if is_sgd and not (values.get("client_sgd_momentum") or values.get("client_skip_noisy")):
        yield _LASTING, "sgd without momentum has no state. Set --client_optimizer too."
    if values.get("clip_quantile") is None:
        yield "clip_learning_rate", "the bound is fixed. Set --clip_quantile too."
    if values.get("clip_norm") is None:
        for name in ("clip_quantile", "clip_learning_rate"):
            yield name, "nothing is clipped. Set --clip_norm to the first bound."
    if values.get("corruption") == "flip_labels":
        yield "corruption_scale", "--corruption is flip_labels, which scales nothing. Drop one."
    if not values.get("corrupted_fraction"):
        for name in (*flags_of("corruption"), "score_corrupted_clients"):
            yield name, "no client is corrupted. Set --corrupted_fraction too."
