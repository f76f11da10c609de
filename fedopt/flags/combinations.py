"""Refuses components that are each sound, but have no meaning together."""

from fedopt import backend
from fedopt.errors import FlagError
from fedopt.flags.parts import Parts


def check(config: Parts) -> None:
    selected = config.resolved.selected
    objections = {
        "algorithm": config.algorithm.objection(
            config.client_transforms.around(config.client_optimizer),
            config.server_transforms.around(config.server_optimizer),
        ),
        "aggregator": config.aggregator.objection(config.training.clients_per_round),
    }
    for flag, objection in objections.items():
        if objection:
            raise FlagError(flag, f"is {selected[flag]}, which {objection}")
    _check_classes(config)
    _check_backend(config)
    behaviour = config.behaviour
    if behaviour.corrupted_fraction and not (
        behaviour.flips_labels or config.algorithm.uses_aggregator
    ):
        raise FlagError(
            "corruption",
            f"is {behaviour.corruption}, but --algorithm={selected['algorithm']} sends no update "
            "to corrupt. Use flip_labels.",
        )
    if config.privacy.flag is not None:
        _check_privacy(config, config.privacy.flag)


def _check_classes(config: Parts) -> None:
    if config.task.label is not None:
        return
    selected = config.resolved.selected
    lack = f"--task={selected['task']} has no classes"
    if config.behaviour.flips_labels:
        raise FlagError("corruption", f"is flip_labels, but {lack} to flip.")
    if config.algorithm.uses_label_counts:
        raise FlagError(
            "algorithm", f"is {selected['algorithm']}, which counts labels, but {lack}."
        )
    if config.monitoring.metrics:
        raise FlagError("metrics", f"is for classifiers, but {lack}.")


def _check_backend(config: Parts) -> None:
    if config.modelling.backend == "torch":
        if config.execution.engine == "tff":
            raise FlagError(
                "backend", "is torch, but --engine=tff runs TensorFlow alone. Drop one."
            )
        backend.require("torch")


def _check_privacy(config: Parts, flag: str) -> None:
    selected = config.resolved.selected
    if not config.algorithm.uses_aggregator:
        raise FlagError(
            flag,
            f"is set, but --algorithm={selected['algorithm']} sends no update to clip and noise.",
        )
    if config.clipping.clip_norm is None:
        raise FlagError(flag, "needs --clip_norm, which bounds what one client can change.")
    if not config.aggregator.is_mean:
        raise FlagError(
            flag,
            f"is set, but the noise and ε hold for a sum of updates, not for "
            f"--aggregator={selected['aggregator']}. Use mean.",
        )
    if config.algorithm.also_sends:
        raise unaccounted(
            config, f"--algorithm={selected['algorithm']}", config.algorithm.also_sends
        )


def unaccounted(config: Parts, sender: str, release: str) -> FlagError:
    """The error for something that would reach the model without noise."""
    return FlagError(
        str(config.privacy.flag),
        f"is set, but {sender} sends {release} without noise, which ε would not cover. Privacy "
        "needs clients that send an update alone, as in fedavg, fedprox and fedsgd.",
    )
