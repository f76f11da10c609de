"""`fedopt export`, as a function."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fedopt import backend
from fedopt.engines import runtime
from fedopt.errors import FlagError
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


def _save_state_dict(path: Path, weights: Arrays) -> None:
    torch = backend.import_torch()
    torch.save({name: torch.from_numpy(np.array(w)) for name, w in weights.items()}, path)


_SAVERS = {".npz": save_npz, ".safetensors": _save_safetensors}
_SAVERS |= dict.fromkeys((".pt", ".pth"), _save_state_dict)
_MODEL_FILES = (".keras", ".h5", ".bin", ".onnx", ".gguf", ".zip", *_SAVERS)
"""Endings that nobody means for a folder."""


def _model_of(run: StoredRun, client: str | None) -> tuple[TrainedModel, Arrays]:
    """With the weights that the client has of its own."""
    shared = TrainedModel(run)
    if client is None:
        return shared, {}
    clients = personal.Clients(run, shared)
    clients.require(client)
    (own,) = clients.weights([client])
    group = clients.architecture(client)
    return TrainedModel(run, group) if group else shared, own


def _arrays(run: StoredRun, client: str | None) -> Arrays:
    """The shared model's are had without the model's code."""
    with run.checkpoint() as checkpoint:
        weights = checkpoint.weights()
    if client is None:
        return weights
    trained, own = _model_of(run, client)
    weights = (trained.network.frozen if trained.config.architecture else weights) | own
    ties = trained.network.model.tied_weights
    return weights | {alias: weights[name] for alias, name in ties.items() if name in weights}


def _save_model(run: StoredRun, client: str | None, path: Path) -> None:
    trained, own = _model_of(run, client)
    network, model = trained.network, innermost(trained.network.model)
    _check_format(path, model.export_format)
    with destination.drafting(path) as draft, runtime.of(network.backend).on("cpu:0"):
        model.export_to(draft, network.weights | network.frozen | own)


def _check_format(path: Path, own: str | None) -> None:
    if path.suffix == own or (own == "folder" and path.suffix.lower() not in _MODEL_FILES):
        return
    further = {None: "", "folder": ", or name a folder"}.get(own, f", or in {own}")
    endings = ".npz, .safetensors or .pt"
    raise FlagError("out", f"is {path}, but for this model it must end in {endings}{further}.")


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
        out: A file that ends in `.npz`, `.safetensors` or `.pt`, for any model's weights by name.
            A Keras model can also be saved whole as `.keras`, and a pretrained one as a
            folder.
        client: After a personal method, the client whose model is saved.
        overwrite: Replace what is at `out`.
        **changes: As in `predict`.
    """
    stored = StoredRun(run, changes)
    path = destination.checked(out, stored, overwrite)
    chosen = personal.check_client(stored, client)
    if client is None:
        personal.use_shared_model(stored, "--client gives a client's own.")
    if path.suffix in _SAVERS:
        weights = _arrays(stored, chosen)
        with destination.drafting(path) as draft:
            _SAVERS[path.suffix](draft, weights)
    else:
        _save_model(stored, chosen, path)
    return path
