"""Picks the engine that the settings ask for."""

import importlib
from collections.abc import Callable

from fedopt.engines import tff
from fedopt.engines.base import Engine
from fedopt.engines.local import LocalEngine
from fedopt.engines.ray import cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FlagError
from fedopt.rounds.workload import Workload


def check(settings: ExecutionSettings) -> None:
    """Refuses what cannot run here, without importing a framework."""
    if settings.executor == "slurm":
        raise FlagError("executor", "is slurm, which runs sweeps. Use `fedopt sweep`, or ray.")
    if settings.workers is not None and settings.executor == "local":
        raise FlagError(
            "workers", "is set, but a local run is one process. Did you mean --threads?"
        )
    if settings.engine == "tff":
        if settings.executor != "local":
            raise FlagError("executor", "is ray, but --engine=tff runs on one machine. Drop one.")
        tff.check(settings)
    if settings.executor == "ray":
        cluster.check(settings)


def local_engine(workload: Workload, settings: ExecutionSettings) -> LocalEngine:
    module = importlib.import_module(f"fedopt.engines.{workload.backend}.engine")
    return module.FrameworkEngine(workload, settings)


def make_engine(
    workload: Workload, settings: ExecutionSettings, rebuild: Callable[[str], Workload]
) -> Engine:
    """`rebuild` is small, and makes the same workload in another process, for a given device."""
    if settings.engine == "tff":
        from fedopt.engines.tff.engine import TffEngine

        return TffEngine(workload, settings)
    if settings.executor == "ray":
        from fedopt.engines.ray.engine import RayEngine

        return RayEngine(workload, settings, rebuild, local_engine)
    return local_engine(workload, settings)
