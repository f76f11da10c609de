"""Decides what is left to do for a run, from its files alone. It writes nothing."""

import dataclasses
import math
from typing import NamedTuple

from fedopt.errors import InputError
from fedopt.experiment.build.modelling import Network
from fedopt.experiment.storage import identity
from fedopt.flags.config import Config
from fedopt.records import checkpoints, frozen, integrity
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.tasks.pretrained import FineTuning


class Decision(NamedTuple):
    is_settled: bool
    """Whether running again could add nothing."""
    last_round: float = math.inf
    """The latest checkpoint that may be taken up."""


def _sound_round(files: RunFiles, run: Manifest, at_most: float = math.inf) -> int | None:
    """That of the newest checkpoint from which a run can go on."""
    with checkpoints.newest(
        (files, run), at_most=at_most, needs_rows=True, quietly=True
    ) as checkpoint:
        return None if checkpoint is None else checkpoint.round_num


def has_reached_goal(config: Config, earlier: Manifest, stop_after: int | None) -> bool:
    """Whether run.json says that the run has got as far as it is asked to."""
    total = config.training.total_rounds
    if earlier.status == "diverged":
        # The same settings diverge again, unless the run was judged by how it ended, or now
        # ends sooner.
        asked = earlier.settings["total_rounds"]
        was_early = earlier.round_num + 1 < asked and earlier.round_num < total
        return asked == total or was_early
    if earlier.status == "done" and earlier.reason and earlier.settings["total_rounds"] == total:
        return True  # It ended early.
    if earlier.status in ("done", "stopped") and stop_after is not None and stop_after < total:
        return stop_after <= earlier.round_num <= total
    return earlier.status == "done" and earlier.round_num == total


def check_length(config: Config, earlier: Manifest) -> float:
    """Refuses to shorten a run. Returns the round of the latest checkpoint that may be taken up."""
    files, total = config.files, config.training.total_rounds
    if checkpoints.last_round(files.checkpoints) <= total and earlier.round_num <= total:
        return math.inf
    done = max(earlier.round_num, _sound_round(files, earlier) or 0)
    if done <= total:
        return math.inf
    if total == earlier.finished_round == _sound_round(files, earlier, total):
        return total
    finished = earlier.finished_round
    back = ""
    if finished not in (None, done, total):
        back = f", or {finished} for the result that it had then"
    raise InputError(
        f"{files.results} holds a longer run of this experiment:\n"
        f"  --total_rounds: {done} there, {total} now\n"
        f"A run can be extended, but not shortened. Give at least {done}{back}. "
        f"{identity.how_to_start_afresh(earlier)}"
    )


def check_pretrained(config: Config, earlier: Manifest) -> None:
    """A run keeps no copy of a pretrained model, so that must be the one that it began with."""
    if "pretrained" not in earlier.model or not isinstance(config.task, FineTuning):
        return
    now, revision = config.task.snapshot(), earlier.model.get("revision")
    if (revision and now.revision == revision) or now.fingerprint == earlier.model["pretrained"]:
        return
    name, alternative = earlier.settings["pretrained"], ""
    if name != config.task.pretrained:
        change = f"{name} there, {config.task.pretrained} now"
    elif revision and now.revision:
        change = f"revision {revision} there, {now.revision} now"
        flags = f"--pretrained_revision={revision} --experiment_name={config.name}"
        alternative = f"To go on, set {flags}."
    else:
        change = f"the files in {now.name} have changed"
    raise identity.conflict(config, earlier, [f"  --pretrained: {change}"], alternative)


def decide(config: Config, earlier: Manifest | None, stop_after: int | None) -> Decision:
    if earlier is None:
        return Decision(is_settled=False)
    check_pretrained(config, earlier)
    last_round = check_length(config, earlier)
    _sound_round(config.files, earlier, last_round)  # Refuses another run's checkpoints at once.
    if not has_reached_goal(config, earlier, stop_after):
        return Decision(False, last_round)
    return Decision(_is_intact(config.files, earlier, last_round), last_round)


def _is_intact(files: RunFiles, run: Manifest, last_round: float) -> bool:
    """Whether a run that has ended needs none of its files written again."""
    sound = _sound_round(files, run, last_round)
    if sound is None and files.metrics.exists() and integrity.is_altered(files.metrics, run):
        raise InputError(
            f"{files.metrics} is not as the run wrote it, and no sound checkpoint is left to "
            "restore it from. Put back a copy, or delete it to train the run again."
        )
    # Checkpoints may be deleted to make room, but those that are there must be sound.
    if not checkpoints.exist(files.checkpoints):
        return files.metrics.exists()
    if sound is None:
        is_sound = run.status == "diverged" and run.round_num == 0
    else:
        is_sound = sound == run.round_num
    return is_sound and integrity.are_whole(files, run) and _has_frozen(files, run)


def _has_frozen(files: RunFiles, run: Manifest) -> bool:
    stored = run.model.get("stored_frozen")
    return stored is None or frozen.find(files.results, stored) is not None


def with_stored_frozen_weights(
    network: Network, files: RunFiles, earlier: Manifest, last_round: float
) -> Network:
    """A run goes on with the frozen weights that it began with, whatever the model gives now."""
    with checkpoints.newest((files, earlier), at_most=last_round, quietly=True) as found:
        if found is None:
            return network
        stored = {} if (fixed := found.frozen_weights()) is None else found.weights()
    network = network.freezing({*network.model.statistics}.intersection(fixed or ()))
    restorable = {n: w for n, w in network.frozen.items() if n in network.model.restorable_weights}
    weights = {name: w for name, w in (restorable | stored).items() if name in network.frozen}
    is_changed = restorable and frozen.fingerprint(weights) != earlier.model.get("frozen")
    if is_changed or weights.keys() != network.frozen.keys():
        raise InputError(
            f"The frozen weights are not those that {files.name} was trained with, and the run has "
            f"no copy of those. {identity.how_to_start_afresh(earlier)}"
        )
    return dataclasses.replace(network, frozen={name: weights[name] for name in network.frozen})
