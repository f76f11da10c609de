"""Rounds as TensorFlow Federated computations. Importing this package does not import TFF."""

from fedopt.engines.settings import ExecutionSettings
from fedopt.engines.tff import library
from fedopt.errors import FlagError


def check(settings: ExecutionSettings) -> None:
    """Refuses what TFF cannot do, without importing TensorFlow."""
    if settings.devices not in (None, "cpu", "cpu:0"):
        raise FlagError(
            "devices", f"is {settings.devices}, but --engine=tff runs on the CPU alone. Drop one."
        )
    if problem := library.problem():
        raise FlagError("engine", f"is tff, but {problem}")
