"""Builds the model and the client optimizer of a run that has pieces of a user's script."""

import numpy as np

from fedopt import nest
from fedopt.backend import Tree
from fedopt.data.clients import FederatedData
from fedopt.engines import runtime
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.interop import TorchModel, substitute
from fedopt.models.base import Model
from fedopt.optimizers.base import Optimizer
from fedopt.rounds.rows import sliced
from fedopt.tasks.dataset import DatasetClients

_FLAGS = ("data", "train_step", "loss")


def flag_of(config: Config) -> str | None:
    return next((flag for flag in _FLAGS if flag in config.code), None)


def _wants_head(config: Config) -> bool:
    patterns = (*config.modelling.freeze, *config.personalization.personal_weights)
    algorithm = config.algorithm
    return ":head" in patterns or algorithm.is_personal or algorithm.uses_features


def model_of(
    config: Config, data: FederatedData, task_model: Model | None, x: Tree, y: np.ndarray
) -> Model:
    """`x` and `y` are some of the task's rows. A `Dataset` has no `task_model`."""
    from fedopt.interop import script as scripts

    loss, train_step = config.function("loss"), config.function("train_step")
    script = scripts.Script(
        loss=loss and scripts.on_each_device(loss),
        train_step=train_step,
        has_evaluate="evaluate" in config.code,
        outputs=config.modelling.outputs,
        batch_size=config.training.client_batch_size,
        is_tried=not (train_step and config.execution.debug) or _wants_head(config),
    )
    build, library = config.model_function(), runtime.of("torch")
    if build is None:
        if type(task_model) is not TorchModel:
            raise FlagError(str(flag_of(config)), "needs a PyTorch module. Name one with --model.")
        return scripts.ScriptModel(task_model.build, script, scripts.ArrayBatches(lambda x: x))
    with library.on("cpu:0"):
        few = library.placed(sliced((x, y), 0, 1))
        if isinstance(data, DatasetClients):
            flips_labels = config.attack is not None and config.attack.needs_classes
            batches = scripts.DatasetBatches(data.items, flips_labels)
            (batch,) = batches([few], None)
            inputs = batch[0] if isinstance(batch, tuple | list) else None
            has_shape = all(hasattr(leaf, "shape") for leaf in nest.leaves(inputs))
            offered = {"input_shape": substitute.shapes_of(inputs)} if has_shape else {}
            return scripts.ScriptModel(substitute.bound(build, offered), script, batches)
        assert task_model is not None
        if task_model.own_backend == "tensorflow":
            raise FlagError(str(flag_of(config)), "is for PyTorch, but the task's model is not.")
        task_model = task_model.adapted_to(x, y)
        rows = scripts.ArrayBatches(lambda x: substitute.inputs_for("torch", task_model, x))
        expected = substitute.outputs_of(task_model, few[0]).shape[1:]
        offered = substitute.offered(rows.inputs(few[0]), expected)
    return scripts.ScriptModel(substitute.bound(build, offered), script, rows)


def client_optimizer_of(config: Config) -> Optimizer:
    if (make := config.function("client_optimizer")) is None:
        return config.client_optimizer
    from fedopt.interop.script import LastingTorchOptimizer, TorchOptimizer

    lasts = config.algorithm.pools_clients or config.training.keep_client_optimizer_state
    return (LastingTorchOptimizer if lasts else TorchOptimizer)(make)
