"""Builds a run's model, picks its framework and devices, and draws its starting weights."""

import copy
import hashlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedopt import backend, rng
from fedopt.backend import Backend, Tree
from fedopt.data.io.hub import Snapshot
from fedopt.engines import devices, runtime
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.interop import TorchModel, substitute
from fedopt.machine import GIB
from fedopt.models import patterns
from fedopt.models.base import Arrays, Model
from fedopt.models.wrappers import InBfloat16, innermost
from fedopt.records import frozen
from fedopt.records.weights import read_weights
from fedopt.rounds.round_spec import Roles
from fedopt.rounds.rows import size_of
from fedopt.tasks.pretrained import is_pretrained

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    """A run's model, ready to train."""

    model: Model
    backend: Backend
    devices: list[str]
    weights: Arrays
    """The starting values of those that change."""
    frozen: Arrays
    roles: Roles
    num_features: int = 0
    """Before the last layer, if the algorithm needs to know."""

    def freezing(self, statistics: Collection[str]) -> "Network":
        """With these statistics among the frozen weights."""

        def others(names: Collection[str]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in statistics)

        roles = replace(
            self.roles,
            statistics=others(self.roles.statistics),
            personal_statistics=others(self.roles.personal_statistics),
        )
        fixed = self.frozen | {n: w for n, w in self.weights.items() if n in statistics}
        weights = {name: self.weights[name] for name in others(self.weights)}
        return replace(self, weights=weights, frozen=fixed, roles=roles)

    def description(self) -> dict[str, str]:
        """For run.json."""
        shapes = sorted((name, np.shape(w)) for name, w in (self.weights | self.frozen).items())
        described = {
            "backend": self.backend,
            "shapes": hashlib.sha256(repr(shapes).encode()).hexdigest(),
            "start": frozen.fingerprint(self.weights),
            "frozen": frozen.fingerprint(self.frozen),
        }
        source: Snapshot | None = getattr(innermost(self.model), "snapshot", None)
        if source is not None:
            described["pretrained"] = source.fingerprint
            if source.revision:
                described["revision"] = source.revision
        return described


def likely_backend(config: Config) -> Backend:
    """Without building the model, which has the last word."""
    if is_pretrained(config.task) or config.needs_torch:
        return "torch"
    if config.modelling.backend is None and (build := config.model_function()) is not None:
        return substitute.likely_backend(build)
    return config.modelling.backend or "tensorflow"


def chosen_model(config: Config, task_model: Model, x: Tree, y: np.ndarray) -> Model:
    flags = config.modelling
    if flags.outputs and isinstance(task_model, TorchModel):
        task_model = task_model.declaring(flags.outputs)
    elif flags.outputs and not flags.has_own_model:
        raise FlagError(
            "outputs", "is set, but the task's loss says what its model gives. Drop it."
        )
    if (build := config.model_function()) is None:
        return _narrowed(config, task_model)
    asked = substitute.Asked(
        flags.backend, flags.outputs, config.execution.devices, config.task.advice_on_inputs
    )
    return substitute.substitute(build, task_model, x, y, asked)


def _narrowed(config: Config, model: Model) -> Model:
    if config.width is None:
        return model
    if (narrow := model.narrowed(config.width)) is None:
        raise FlagError(
            "algorithm",
            f"is {config.resolved.selected['algorithm']}, but this task's model has no narrower "
            "form. Use 2nn, a CNN, or a --model whose function takes `width`.",
        )
    return narrow


def _backend_of(config: Config, model: Model) -> Backend:
    asked, own = config.modelling.backend, model.own_backend
    if asked and own and asked != own:
        raise FlagError(
            "backend", f"is {asked}, but the model is for {backend.NAMES[own]}. Drop it."
        )
    if own == "torch" and config.execution.engine == "tff":
        raise FlagError("engine", "is tff, which cannot train a PyTorch model. Drop it.")
    if own == "tensorflow" and config.needs_torch:
        raise FlagError(
            "model", "is for TensorFlow, but the functions that you give are for PyTorch."
        )
    framework = own or asked or ("torch" if config.needs_torch else "tensorflow")
    if framework != "torch" and config.modelling.precision != "float32":
        raise FlagError("precision", "is bfloat16, which only --backend=torch offers. Drop it.")
    return framework


def network_of(config: Config, model: Model, x: Tree, y: np.ndarray) -> Network:
    """`x` and `y` are some rows of the training data."""
    framework = _backend_of(config, model)
    chosen = devices.select(config.execution.devices, framework)
    is_module = isinstance(innermost(model), TorchModel) and not is_pretrained(config.task)
    with runtime.of(framework).on(chosen[0] if is_module else "cpu:0"):
        model = model.adapted_to(x, y)
    with runtime.of(framework).on("cpu:0"):
        drawn = drawn_weights(config, model)
    weights = _starting_weights(config, model, drawn)
    model = _restoring_only_unchanged(model, drawn, weights)
    _check_room(framework, chosen, weights)
    fixed = patterns.matching(model, weights, config.modelling.freeze, "freeze") | {*model.frozen}
    if not weights.keys() - fixed - {*model.statistics}:
        raise FlagError("freeze", "leaves no weight to train.")
    return Network(
        model=InBfloat16(model) if config.modelling.precision == "bfloat16" else model,
        backend=framework,
        devices=chosen,
        weights={name: values for name, values in weights.items() if name not in fixed},
        frozen={name: values for name, values in weights.items() if name in fixed},
        roles=_roles(config, model, weights, fixed),
    )


def drawn_weights(config: Config, model: Model, *number: int) -> Arrays:
    """With a number, others than the run starts from."""
    seed = config.task.weights_and_shuffle_seed(config.training.seed)
    weights = model.init(rng.generator(seed, "weights", *number))
    return {name: np.asarray(values) for name, values in weights.items()}


def _starting_weights(config: Config, model: Model, drawn: Arrays) -> Arrays:
    if (path := config.training.initial_weights) is None:
        return drawn
    stored = {name: drawn[name] for name in model.restorable_weights}
    for name, values in read_weights(Path(path)).items():
        stored[model.tied_weights.get(name, name)] = values
    for name in sorted(drawn.keys() | stored.keys()):
        ours, theirs = (np.shape(w[name]) if name in w else "absent" for w in (drawn, stored))
        if ours != theirs:
            raise FlagError(
                "initial_weights", f"does not fit: {name} is {theirs} there, {ours} in the model."
            )
    return {name: stored[name].astype(drawn[name].dtype, copy=False) for name in drawn}


def _restoring_only_unchanged(model: Model, drawn: Arrays, weights: Arrays) -> Model:
    """What --initial_weights has changed can no longer be had from the model's source."""
    restorable = model.restorable_weights
    if weights is drawn or not restorable:
        return model
    model = copy.copy(model)
    unchanged = frozenset(name for name in restorable if np.array_equal(weights[name], drawn[name]))
    object.__setattr__(model, "restorable_weights", unchanged)
    return model


def _check_room(framework: Backend, chosen: list[str], weights: Arrays) -> None:
    for device in filter(devices.is_accelerator, chosen):
        needed, room = size_of(weights), runtime.of(framework).memory_of(device)
        if room and needed > room:
            raise FlagError(
                "devices",
                f"has {device}, with {room / GIB:,.1f} GiB, but the model's weights alone take "
                f"{needed / GIB:,.1f} GiB. Use a smaller model, or --devices=cpu.",
            )


def _roles(config: Config, model: Model, names: Collection[str], fixed: set[str]) -> Roles:
    changing = [name for name in sorted(names) if name not in fixed]
    personal = set()
    for pattern in config.personalization.personal_weights:
        matched = patterns.matching(model, names, [pattern], "personal_weights")
        if matched and matched <= fixed:
            raise FlagError("personal_weights", f"has {pattern!r}, but those weights are frozen.")
        personal |= matched
    if config.algorithm.is_personal:
        head = [name for name in model.weight_groups(names)["head"] if name not in fixed]
        own = config.algorithm.personal_names(changing, head or sorted(personal - fixed))
        if head and {*own} == {*head}:
            _log.info("  head: %s", ", ".join(head))
        personal.update(own)

    trained = {name for name in changing if name not in model.statistics}
    statistics = set(changing) - trained
    _check_body(config, model, names, trained - personal)
    thawed = fixed - {*model.frozen} if config.personalization.finetune_frozen else set()
    return Roles(
        params=tuple(sorted(trained - personal)),
        statistics=tuple(sorted(statistics - personal)),
        personal_params=tuple(sorted(trained & personal)),
        personal_statistics=tuple(sorted(statistics & personal)),
        finetuned=tuple(sorted(thawed - {*model.statistics})),
    )


def _check_body(config: Config, model: Model, names: Collection[str], shared: set[str]) -> None:
    """Refuses a method that would come to another on this model, and still bear its own name."""
    algorithm, name = config.algorithm, config.resolved.selected["algorithm"]
    if not shared and algorithm.has_shared_model:
        flag = "personal_weights" if config.personalization.personal_weights else "algorithm"
        raise FlagError(
            flag,
            "leaves no trained weight to share, so each client would train alone. Use a model "
            "with a hidden layer, or --algorithm=local.",
        )
    if algorithm.needs_shared_body and shared <= {*model.weight_groups(names)["head"]}:
        raise FlagError(
            "algorithm",
            f"is {name}, which works on the features before the last layer, but no shared weight "
            "shapes those, so it would be fedavg. Use a model with a hidden layer that trains.",
        )
