"""Picks the engine that the settings ask for."""

import importlib
from collections.abc import Callable

from fedopt.engines import tff
from fedopt.engines.base import Engine
from fedopt.engines.local import LocalEngine
from fedopt.engines.ray import cluster
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FlagError
from fedopt.rounds.training_setup import TrainingSetup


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


def local_engine(setup: TrainingSetup, settings: ExecutionSettings) -> LocalEngine:
    module = importlib.import_module(f"fedopt.engines.{setup.backend}.engine")
    return module.FrameworkEngine(setup, settings)


def make_engine(
    setup: TrainingSetup, settings: ExecutionSettings, rebuild: Callable[[str], TrainingSetup]
) -> Engine:
    """`rebuild` is small, and makes the same workload in another process, for a given device."""
    if settings.engine == "tff":
        from fedopt.engines.tff.engine import TffEngine

        return TffEngine(setup, settings)
    if settings.executor == "ray":
        from fedopt.engines.ray.engine import engine_on_ray

        return engine_on_ray(setup, settings, rebuild, local_engine)
    return local_engine(setup, settings)
