"""Builds the further models of a run whose clients have several, and checks that they fit."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedopt import rng, trees, xp
from fedopt.data import fingerprint
from fedopt.data.clients import FederatedData
from fedopt.engines import choice, runtime
from fedopt.engines.base import Engine
from fedopt.engines.groups import MixedModels
from fedopt.engines.ranks import MixedRanks
from fedopt.engines.sub_models import NarrowParts
from fedopt.errors import FlagError
from fedopt.experiment.build import assembly, modelling
from fedopt.experiment.build.assembly import Prepared
from fedopt.experiment.build.modelling import Network
from fedopt.flags.config import Config
from fedopt.models import slices
from fedopt.models.base import Arrays
from fedopt.models.slices import Slices
from fedopt.models.wrappers import InBfloat16, ScaledInTraining
from fedopt.rounds.rows import sliced
from fedopt.rounds.training_setup import TrainingSetup

_Starter = Callable[[TrainingSetup], Engine]


class Further(NamedTuple):
    config: Config
    prepared: Prepared


@contextlib.contextmanager
def naming(config: Config) -> Iterator[None]:
    """Makes a message about --model say which --client_model it is of."""
    try:
        yield
    except FlagError as error:
        if error.name != "model" or not config.modelling.client_model:
            raise
        text = config.modelling.client_model[config.architecture]
        raise FlagError("client_model", f"has {text}, which {error.problem}") from error


def prepared(config: Config, data: FederatedData) -> tuple[Prepared, list[Further]]:
    """The first or the whole model, and then the others."""
    count, rule = len(config.modelling.client_model), config.algorithm.sub_models
    entries = {
        "client_model": count,
        "client_lora_ranks": len(config.task.lora_ranks),
        f"{config.resolved.selected['algorithm']}_widths": len(rule.widths) if rule else 0,
    }
    for flag, dealt in entries.items():
        if dealt > (clients := len(data.train)):
            raise FlagError(flag, f"has {dealt} entries, but there are only {clients} clients.")
    configs = [config, *(dataclasses.replace(config, architecture=i) for i in range(1, count))]
    widths = sorted({*rule.widths} - {rule.server_width}) if rule else []
    configs += [dataclasses.replace(config, width=width) for width in widths]
    built = []
    for own in configs:
        with naming(own):
            built.append(Further(own, assembly.prepared(own, data)))
    for other in built[1:count]:
        _check_alike(config, built[0].prepared, other)
    return built[0].prepared, built[1:]


def _check_alike(config: Config, first: Prepared, other: Further) -> None:
    def traits(model: Prepared) -> dict[str, object]:
        return {
            "one framework": model.network.backend,
            "one number of outputs": model.loader.classes,
            "features of one length before the last layer": model.network.num_features,
        }

    names, theirs = config.modelling.client_model, traits(other.prepared)
    for need, ours in traits(first).items():
        if ours != theirs[need]:
            raise FlagError(
                "client_model",
                f"needs {need}, but {names[0]} has {ours} and "
                f"{names[other.config.architecture]} has {theirs[need]}.",
            )


def digest_of(network: Network) -> str:
    """Of what a checkpoint does not hold of a further architecture."""
    return fingerprint.of_value(network.description())


def description(network: Network, further: Sequence[Further]) -> dict[str, str]:
    """For run.json."""
    others = {
        f"client_model_{other.config.architecture}": digest_of(other.prepared.network)
        for other in further
        if other.config.architecture
    }
    return network.description() | others


def engine_of(
    config: Config, network: Network, setup: TrainingSetup, further: Sequence[Further]
) -> Engine:
    with contextlib.ExitStack() as opened:

        def started(setup: TrainingSetup) -> Engine:
            engine = choice.local_engine(setup, config.execution)
            opened.callback(engine.close)
            return engine

        first = started(setup)
        if config.task.lora_ranks:
            engine = _ranks(config, first, network, started)
        elif config.algorithm.sub_models:
            engine = _parts(config, first, further, started)
        else:
            engine = _mixed(first, further, started)
        opened.pop_all()
        return engine


def _mixed(first: Engine, further: Sequence[Further], started: _Starter) -> Engine:
    others = [started(assembly.assemble(own, *prepared)) for own, prepared in further]
    if any(other.scoring.scorer.names != first.scoring.scorer.names for other in others):
        raise FlagError("client_model", "has models whose outputs give different metrics.")
    return MixedModels([first, *others])


def _parts(config: Config, whole: Engine, further: Sequence[Further], started: _Starter) -> Engine:
    rule, setup = config.algorithm.sub_models, whole.setup
    assert rule is not None
    _check_statistics(setup)
    widest = rule.server_width
    engines: dict[float, Engine] = {widest: whole} if widest in rule.widths else {}
    found = {widest: _slices(config, setup, None)}
    for own, (network, loader, _) in further:
        width = own.width or 1.0
        found[width] = _slices(own, setup, network)
        if rule.scales:
            network = _with_scaler(network, found[width], width / widest)
        engines[width] = started(assembly.assemble(own, network, loader))
    return NarrowParts(whole, engines, found, rule)


def _ranks(config: Config, whole: Engine, network: Network, started: _Starter) -> Engine:
    ranks, setup = config.task.lora_ranks, whole.setup
    for name in itertools.chain(*network.model.low_rank_pairs([*network.weights, *network.frozen])):
        if name in network.frozen:
            raise FlagError("freeze", f"names {name}, but the SVD changes both factors. Drop one.")
    model = network.model.inner if isinstance(network.model, InBfloat16) else network.model
    # The smaller models' starting weights are never used, and all share the frozen ones.
    own = dataclasses.replace(
        config, training=dataclasses.replace(config.training, initial_weights=None)
    )
    (frozen,) = whole.scoring.map(lambda _, __: whole.scoring.call(dict, {}), (), [None])
    engines: dict[float, Engine] = {max(ranks): whole}
    for rank in sorted({*ranks} - {max(ranks)}):
        smaller = modelling.network_of(own, model.with_rank(rank), setup.sample.x, setup.sample.y)
        smaller = dataclasses.replace(smaller, frozen=frozen)
        engines[rank] = started(assembly.assemble(own, smaller, setup.loader))
    return MixedRanks(whole, engines, ranks)


def _check_statistics(setup: TrainingSetup) -> None:
    of_norms = setup.spec.model.weight_groups([*setup.state.weights, *setup.frozen])["batch_norm"]
    for name in sorted({*setup.spec.roles.statistics} - {*of_norms}):
        raise FlagError(
            "algorithm",
            f"trains parts of the model, but its buffer `{name}` may move, and only batch norm's "
            "statistics can be had for the whole. If it is a constant, name it in --freeze.",
        )


def _with_scaler(network: Network, found: Slices, width: float) -> Network:
    with runtime.of(network.backend).on("cpu:0"):
        is_pure = network.model.turn(()).is_pure
    if not is_pure:
        raise FlagError(
            "model",
            "may change its own weights, so fedopt cannot scale its layers. Scale their outputs "
            "in training yourself, and set --noheterofl_scaler.",
        )
    return dataclasses.replace(
        network, model=ScaledInTraining(network.model, found.hidden, 1 / width)
    )


def _slices(config: Config, setup: TrainingSetup, narrow: Network | None) -> Slices:
    """Those with which the narrow model equals the whole one with all other weights at 0."""
    model, rule = setup.spec.model, config.algorithm.sub_models
    with runtime.of(setup.backend).on("cpu:0"):
        weights = modelling.drawn_weights(config, model)
    whole = {name: values.shape for name, values in weights.items()}
    if narrow is None:
        return slices.guessed(whole, whole, model.output_axis, False)
    shapes = {name: values.shape for name, values in (narrow.weights | narrow.frozen).items()}
    _check_shapes(config, whole, shapes)
    draws = rng.generator(0, "trial")
    for name in setup.spec.roles.params:  # A weight that starts at 0 would hide a mistake.
        weights[name] = weights[name] + draws.normal(0, 0.02, whole[name]).astype(np.float32)
    for channels_last in (False, True):
        found = slices.guessed(whole, shapes, model.output_axis, channels_last)
        shifts = (0, 1) if rule and rule.rolls else (0,)
        if all(_agrees(setup, narrow, weights, found, shift) for shift in shifts):
            return found
    raise FlagError(
        "model",
        f"does not compute at the width {config.width:g} what it does with the other units left "
        "out, so its weights have no place in the whole model. Layer and group norms, attention, "
        "recurrent layers and joined branches can cause that.",
    )


def _check_shapes(config: Config, whole: slices.Shapes, narrow: slices.Shapes) -> None:
    if whole == narrow:
        raise FlagError(
            "algorithm",
            f"trains parts of the model, but at the width {config.width:g} it is just as large. "
            "Use a model with a hidden layer.",
        )
    for name in sorted(whole.keys() | narrow.keys()):
        large, small = whole.get(name), narrow.get(name)
        if large is None or small is None or len(large) != len(small) or any(np.less(large, small)):
            raise FlagError(
                "model",
                f"must have the same layers at every width, but `{name}` is {large or 'absent'} "
                f"in the server's model and {small or 'absent'} at {config.width:g}.",
            )


def _agrees(
    setup: TrainingSetup, narrow: Network, weights: Arrays, found: Slices, shift: int
) -> bool:
    own, masked = found.of(weights, shift), {n: np.zeros_like(w) for n, w in weights.items()}
    for name, values in own.items():
        masked[name][found.places(name, shift)] = values
    library, outputs = runtime.of(setup.backend), []
    with library.on(setup.devices[0]):
        for model, params in ((setup.spec.model, masked), (narrow.model, own)):
            exact = model.inner if isinstance(model, InBfloat16) else model
            x, _ = exact.loaded(*library.placed(sliced(setup.sample[:2], 0, 4)))
            key = xp.random.as_key(rng.key(0, "trial"))
            leaves = trees.leaves(
                library.to_host(exact.apply(library.placed(params), x, key, False))
            )
            outputs.append(np.concatenate([np.ravel(leaf) for leaf in leaves]))
    expected, got = outputs
    return got.shape == expected.shape and np.allclose(got, expected, 0, 2e-3 * abs(expected).max())
