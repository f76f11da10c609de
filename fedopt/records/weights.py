"""Reads the weights that a run starts from."""

import contextlib
import importlib.util
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedopt import backend
from fedopt.errors import FlagError
from fedopt.records import checkpoints
from fedopt.records.layout import MANIFEST_FILE, RunFiles
from fedopt.records.manifest import Manifest

_OF_TORCH = (".pt", ".pth", ".bin", ".ckpt")


def _as_array(name: Any, values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        # A PyTorch tensor may be on a GPU, part of a graph, or of a type that NumPy lacks.
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(name, str) and (array := np.asarray(values)).dtype.kind in "biuf":
            return array
    inner = f" If it holds the weights, save just {name!r}." if isinstance(values, Mapping) else ""
    raise FlagError("initial_weights", f"must map names to arrays of numbers; see {name!r}.{inner}")


def named_arrays(given: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    return {name: _as_array(name, values) for name, values in given.items()}


def _of_safetensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError, safe_open

    # Only PyTorch has bfloat16.
    framework = "pt" if importlib.util.find_spec("torch") else "np"
    try:
        with safe_open(path, framework) as file:
            return named_arrays({name: file.get_tensor(name) for name in list(file.keys())})
    except (SafetensorError, OSError, TypeError) as error:
        problem = f"names {path}, which cannot be read as safetensors: {error}."
        raise FlagError("initial_weights", problem) from error


def _of_state_dict(path: Path) -> dict[str, np.ndarray]:
    torch = backend.import_torch()
    advice = "Save it with torch.save(module.state_dict(), path)."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        raise FlagError(
            "initial_weights",
            f"names {path}, which is damaged, or holds more than tensors and could run code when "
            f"it is opened. {advice}",
        ) from error
    if not isinstance(state, Mapping):
        problem = f"names {path}, which holds a {type(state).__name__}. {advice}"
        raise FlagError("initial_weights", problem)
    return named_arrays(state)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """From a file of named arrays, a checkpoint, or a run's results or checkpoints folder."""
    if path.is_dir():
        run = Manifest.read(path / MANIFEST_FILE) if (path / MANIFEST_FILE).exists() else None
        last = run.result_round if run else math.inf
        place = (RunFiles.holding(path), run) if run else path
        with checkpoints.newest(place, at_most=last) as checkpoint:
            if checkpoint is None:
                raise FlagError("initial_weights", f"names {path}, which has no sound checkpoint.")
            return checkpoint.weights()
    if path.suffix.lower() == ".safetensors":
        return _of_safetensors(path)
    if path.suffix.lower() in _OF_TORCH:
        return _of_state_dict(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if "checkpoint.json" not in archive.files:
                return named_arrays(archive)
    except FlagError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FlagError(
            "initial_weights",
            f"names {path}, not an .npz file: {error}. Other formats go by their endings: "
            f".safetensors, or {', '.join(_OF_TORCH)} for a state_dict().",
        ) from error
    with contextlib.closing(checkpoints.Checkpoint(path)) as checkpoint:
        return checkpoint.weights()
