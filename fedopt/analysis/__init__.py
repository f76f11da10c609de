"""Reads runs back and compares them. Nothing here imports TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedopt.analysis.api import Report, report
    from fedopt.analysis.frame import load_runs

__all__ = ["Report", "load_runs", "report"]

_HOMES = {"Report": "api", "load_runs": "frame", "report": "api", "result_html": "display"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help does not wait for pandas.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
