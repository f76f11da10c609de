"""`fedopt export`, as a function."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.engines import runtime
from fedopt.errors import FlagError
from fedopt.experiment.build.modelling import Network
from fedopt.models.base import Arrays
from fedopt.models.wrappers import innermost
from fedopt.prediction import destination, personal
from fedopt.prediction.stored import StoredRun
from fedopt.prediction.trained import TrainedModel
from fedopt.records.atomic import save_npz


def _save_safetensors(path: Path, weights: Arrays) -> None:
    from safetensors.numpy import save

    # It writes an array's memory as it lies, whatever the strides.
    path.write_bytes(save({name: np.asarray(w, order="C") for name, w in weights.items()}))


_SAVERS = {".npz": save_npz, ".safetensors": _save_safetensors}
_MODEL_FILES = (".keras", ".h5", ".pt", ".pth", ".bin", ".onnx", ".gguf", ".zip", *_SAVERS)
"""Endings that nobody means for a folder."""


class _Export:
    def __init__(self, run: StoredRun, client: str | None) -> None:
        self._run, self._client = run, client

    @functools.cached_property
    def _trained(self) -> TrainedModel:
        """The shared model's arrays do without it, and so without the model's code."""
        return TrainedModel(self._run)

    def _model(self) -> tuple[Network, Arrays]:
        """With the weights that the client has of its own."""
        if self._client is None:
            return self._trained.network, {}
        clients = personal.Clients(self._run, self._trained)
        clients.require(self._client)
        (own,) = clients.weights([self._client])
        group = clients.architecture(self._client)
        return (TrainedModel(self._run, group) if group else self._trained).network, own

    def arrays(self) -> Arrays:
        with self._run.checkpoint() as checkpoint:
            weights = checkpoint.weights()
        if self._client is not None:
            network, own = self._model()
            weights = (weights if network is self._trained.network else network.frozen) | own
            weights |= {
                a: weights[n] for a, n in network.model.tied_weights.items() if n in weights
            }
        return weights

    def save_model(self, path: Path) -> None:
        network, own = self._model()
        model = innermost(network.model)
        _check_format(path, model.export_format)
        weights = network.weights | network.frozen | own
        with destination.drafting(path) as draft, runtime.of(network.backend).on("cpu:0"):
            model.export_to(draft, weights)


def _check_format(path: Path, own: str | None) -> None:
    if path.suffix == own or (own == "folder" and path.suffix.lower() not in _MODEL_FILES):
        return
    further = {None: "", "folder": ", or name a folder"}.get(own, f", or in {own}")
    raise FlagError(
        "out", f"is {path}, but for this model it must end in {' or '.join(_SAVERS)}{further}."
    )


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    client: object = None,
    overwrite: bool = False,
    **changes: Any,
) -> Path:
    """Saves a run's final model, and returns where.

    Args:
        run: The run's folder, such as `runs/results/NAME`.
        out: A file that ends in `.npz` or `.safetensors`, for any model's weights by name. A Keras
            model can also be saved whole as `.keras`, and a pretrained one as a folder.
        client: After a personal method, the client whose model is saved.
        overwrite: Replace what is at `out`.
        **changes: As in `predict`.
    """
    stored = StoredRun(run, changes)
    path = destination.checked(out, stored, overwrite)
    work = _Export(stored, personal.check_client(stored, client))
    if client is None:
        personal.use_shared_model(stored, "--client gives a client's own.")
    if path.suffix in _SAVERS:
        weights = work.arrays()
        with destination.drafting(path) as draft:
            _SAVERS[path.suffix](draft, weights)
    else:
        work.save_model(path)
    return path
