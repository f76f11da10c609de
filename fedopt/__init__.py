"""Fast, repeatable federated-learning experiments."""

import importlib
from typing import TYPE_CHECKING, Any

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.errors import FlagError, InputError, SettingError
from fedopt.settings import REQUIRED, setting

if TYPE_CHECKING:
    from fedopt import analysis as analysis
    from fedopt import prediction as prediction
    from fedopt import sweep as sweep
    from fedopt.api import run
    from fedopt.experiment.training import Running
    from fedopt.result import Result

__version__ = "0.3.0"
__all__ = [
    "REQUIRED",
    "FlagError",
    "InputError",
    "Params",
    "Result",
    "Running",
    "SettingError",
    "Tensor",
    "Tree",
    "run",
    "setting",
    "tf",
    "trees",
    "xp",
]

_HOMES = {"Running": "fedopt.experiment.training", "run": "fedopt.api", "Result": "fedopt.result"}
_SUBMODULES = {
    "aggregators",
    "algorithms",
    "analysis",
    "data",
    "interop",
    "models",
    "optimizer_utils",
    "optimizers",
    "population",
    "prediction",
    "privacy",
    "protocols",
    "schedules",
    "sweep",
    "tasks",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBMODULES})


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts at once.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in _SUBMODULES:
        return importlib.import_module(f"fedopt.{name}")
    raise AttributeError(f"module 'fedopt' has no attribute {name!r}")
