"""Refuses components that are each sound, but have no meaning together."""

from typing import TYPE_CHECKING

from fedopt.errors import FlagError

if TYPE_CHECKING:
    from fedopt.flags.config import Config


def check(config: "Config") -> None:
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
    if config.behaviour.flips_labels and config.task.label is None:
        raise FlagError(
            "corruption", f"is flip_labels, but --task={selected['task']} has no classes to flip."
        )
    if config.privacy.flag is not None:
        _check_privacy(config, config.privacy.flag)


def _check_privacy(config: "Config", flag: str) -> None:
    selected = config.resolved.selected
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


def unaccounted(config: "Config", sender: str, release: str) -> FlagError:
    """The error for something that would reach the model without noise."""
    return FlagError(
        str(config.privacy.flag),
        f"is set, but {sender} sends {release} without noise, which ε would not cover. Privacy "
        "needs clients that send an update alone, as in fedavg, fedprox and fedsgd.",
    )
