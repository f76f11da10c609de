"""From a grid of settings to many runs."""

import importlib
from typing import TYPE_CHECKING, Any

from fedopt.sweep.launching import LaunchError, hparams_to_str, iter_grid, launch_experiment

if TYPE_CHECKING:
    from fedopt.sweep.api import run

__all__ = ["LaunchError", "hparams_to_str", "iter_grid", "launch_experiment", "run"]


def __getattr__(name: str) -> Any:
    # Imported on first use, as the other functions need none of a run's machinery.
    if name == "run":
        return importlib.import_module("fedopt.sweep.api").run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
