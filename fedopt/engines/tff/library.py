"""Finds TensorFlow Federated, and imports it on first use."""

import functools
import importlib
import importlib.metadata
from pathlib import Path
from typing import Any

from fedopt.backend import tf
from fedopt.errors import InputError

VERSION = "0.87.0"
_DISTRIBUTION = "tensorflow-federated"
_HOW_TO_INSTALL = (
    "It needs an environment of its own. In a checkout of fedopt, run requirements/install-tff.sh, "
    "then use .venv-tff/bin/fedopt."
)


def problem() -> str | None:
    """Why TFF cannot be used here and how to fix that, or None if it can."""
    try:
        found = importlib.metadata.version(_DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError:
        return f"TensorFlow Federated is not installed. {_HOW_TO_INSTALL}"
    if found != VERSION:
        return f"TensorFlow Federated is at {found} here, not {VERSION}. {_HOW_TO_INSTALL}"
    return None


def worker_binary() -> Path:
    files = importlib.metadata.distribution(_DISTRIBUTION)
    return Path(str(files.locate_file("tensorflow_federated/data/worker_binary")))


@functools.cache
def load() -> Any:
    """The module `tensorflow_federated`."""
    if reason := problem():
        raise InputError(reason)
    _ = tf.__version__  # Our import of TensorFlow is the quiet one, so it goes first.
    return importlib.import_module("tensorflow_federated")
