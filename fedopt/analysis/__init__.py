"""Reads runs back and compares them. Nothing here imports TensorFlow."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedopt.analysis.api import Report, load_runs, report

__all__ = ["Report", "load_runs", "report"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Imported on first use, so that --help does not wait for pandas.
    from fedopt.analysis import api

    return getattr(api, name)
