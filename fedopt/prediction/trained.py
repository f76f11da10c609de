"""Builds a stored run's model again, and gives it the run's weights."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Params, Tree
from fedopt.data.clients import Examples, FederatedData, Preprocessor, Records, count, take
from fedopt.engines import runtime
from fedopt.errors import InputError
from fedopt.experiment.build import assembly, groups, modelling
from fedopt.experiment.build.modelling import Network
from fedopt.experiment.storage import preprocessing
from fedopt.models.base import Arrays
from fedopt.prediction.stored import StoredRun
from fedopt.records import frozen
from fedopt.registry import is_built_in
from fedopt.rounds.scoring import Scorer
from fedopt.tasks.base import Task
from fedopt.tasks.conversion import first_records
from fedopt.tasks.predictors.base import Outputs

_SAMPLE_RECORDS = 64


def _follows_predictor(task: Task, method: str) -> bool:
    """Whether a plug-in wrote this method, and no `predictor` that would know what it needs."""
    for cls in type(task).__mro__:
        if "predictor" in vars(cls) or cls.__module__.startswith("fedopt."):
            return False
        if method in vars(cls):
            return True
    return False


def _first_examples(data: FederatedData, preprocess: Preprocessor) -> Examples:
    records = first_records(data.train) or {}
    return preprocess(take(records, np.arange(min(count(records), _SAMPLE_RECORDS))), None)


def with_weights(run: StoredRun, network: Network, architecture: int = 0) -> Network:
    """The network, with the server's weights of the run's checkpoint."""
    if architecture:  # The server has none of these. They are all in the clients' state.
        if groups.digest_of(network) != run.manifest.model.get(f"client_model_{architecture}"):
            raise InputError(
                f"{run.settings['client_model'][architecture]} is not the model that {run.name} "
                "trained: it has other layers, or starts from other weights now."
            )
        return network
    drawn, model = network.weights | network.frozen, network.model
    with run.checkpoint() as checkpoint:
        stored = checkpoint.weights()
    restored = {name: drawn[name] for name in model.restorable_weights if name not in stored}
    weights = restored | {n: w for n, w in stored.items() if n not in model.tied_weights}
    for name in sorted(drawn.keys() | weights.keys()):
        now, then = (np.shape(w[name]) if name in w else "absent" for w in (drawn, weights))
        if now != then:
            raise InputError(
                f"The model is not the one that {run.name} trained: {name} was {then}, and is "
                f"{now} now. Its code or its source has changed."
            )
    fixed = {name: weights[name] for name in network.frozen}
    if restored and frozen.fingerprint(fixed) != run.manifest.model.get("frozen"):
        raise InputError(
            f"The model's frozen weights are not those that {run.name} was trained with, and the "
            "run has no copy of those. Their source has changed."
        )
    changing = {name: weights[name] for name in network.weights}
    return dataclasses.replace(network, weights=changing, frozen=fixed)


class TrainedModel:
    """A run's shared model, with its task's `predictor`. The data is read only as a last resort."""

    def __init__(self, run: StoredRun, architecture: int = 0) -> None:
        self._run = run
        self.config = dataclasses.replace(run.config(), architecture=architecture)
        task, real = self.config.task, None
        facts = run.kept.get("task")
        if facts is None:
            real = run.training_data(f"{run.name} has kept nothing of its inputs and classes")
            facts = preprocessing.task_of(self.config, real).kept(real)
        try:
            self.predictor = task.predictor(facts)
            self.data = self._data_to_build_from(real)
        except (KeyError, TypeError, AttributeError) as error:
            if real is not None or not is_built_in(type(task)):
                raise
            raise InputError(
                f"{run.files.checkpoints / preprocessing.FILE} is damaged, at {error}. "
                "Remove it, and the training data will be read in its place."
            ) from error
        self.predictor.learn(self.data)
        self.network = with_weights(run, self._built(self.data), architecture)
        self._scorer = Scorer(self.predictor.for_prediction(self.network.model))

    def _data_to_build_from(self, real: FederatedData | None) -> FederatedData:
        run, task = self._run, self.config.task
        if self.predictor.needs_training_data:
            return real or run.training_data(f"{run.name} was trained on Datasets")
        if not any(_follows_predictor(task, method) for method in ("preprocessor", "model")):
            return self.predictor.stand_in()
        # Either may have taken values from the data, which made-up records would get wrong.
        return real or run.training_data(f"The task of {run.name} has no method `predictor`")

    def _built(self, data: FederatedData) -> Network:
        model, self._preprocess, (x, y) = assembly.model_of(
            self.config, data, _first_examples, compactly=False
        )
        network = modelling.network_of(self.config, model, x, y)
        self._has_whole_targets = network.model.has_whole_targets(y)
        return network

    def encode(self, records: Records) -> Tree:
        x, y = self._preprocess(records, None)
        if len(y) != count(records):
            raise InputError(
                f"The task makes {len(y)} rows of {count(records)} records, so no prediction can "
                "be matched to its record. Give the task a method `predictor`."
            )
        return x

    @functools.cached_property
    def _shared(self) -> Params:
        network = self.network
        return runtime.of(network.backend).placed(network.weights | network.frozen)

    def function(self, own: Arrays) -> Callable[[Tree], Outputs]:
        """What applies the model to a batch, with `own` in place of those shared weights."""
        network = self.network
        library, device = runtime.of(network.backend), network.devices[0]
        with library.on(device):
            weights = {**self._shared, **library.placed(own)}

        def apply(x: Tree) -> Outputs:
            with library.on(device):
                outputs = self._scorer.outputs(weights, library.placed(x))
                values = trees.map_leaves(xp.to_numpy, outputs)
            if not isinstance(values, np.ndarray) and len(trees.leaves(values)) == 1:
                (values,) = trees.leaves(values)
            return Outputs(x, values, network.model.gives_logits, self._has_whole_targets)

        return apply
