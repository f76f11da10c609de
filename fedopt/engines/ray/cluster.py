"""Joins a Ray cluster, or starts one that nothing outside this machine can see."""

import contextlib
import importlib.util
import logging
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from fedopt.engines import devices
from fedopt.engines.runtime import environment
from fedopt.engines.settings import ExecutionSettings
from fedopt.errors import FedoptError, FlagError, InputError
from fedopt.machine import available_cores

TESTED_VERSIONS = "ray>=2.52,<2.62"
"""As in pyproject.toml. Before widening it, check that `on_loopback` still keeps Ray in."""
_SECONDS_TO_CONNECT = 10
_QUIET = {"logging_level": logging.ERROR}
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would copy the working directory, runs and all, and install it anew.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
NO_TPUS = {"TPU": 0}
"""As a node's resources, keeps Ray from asking a cloud's metadata server about them."""


class Allotment(NamedTuple):
    """How many workers there are, and what each reserves."""

    workers: int
    cpus: int
    gpus: int

    @property
    def device(self) -> str:
        """Named outright, so that a worker that cannot use its GPU says so."""
        return "gpu:0" if self.gpus else "cpu:0"


def check(settings: ExecutionSettings) -> None:
    """Refuses what Ray cannot do here, without importing it."""
    if importlib.util.find_spec("ray") is None:
        raise FlagError(
            "executor", "is ray, which is not installed. Run: pip install 'fedopt[ray]'"
        )
    if settings.devices is not None and devices.parse(settings.devices) != ["cpu:0"]:
        raise FlagError(
            "devices", "is set, but Ray deals out the GPUs. Drop it, or give cpu:0 to use none."
        )


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Nodes that start in here listen on 127.0.0.1 alone, and contact no other address."""
    from unittest import mock

    # Despite its name, this is the switch for every system. Without it, Ray replaces 127.0.0.1
    # by the address that has a route to the internet.
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with contextlib.ExitStack() as stack:
        with environment(_ALWAYS):
            import ray
        stack.enter_context(environment(_ALWAYS | variables))
        try:
            stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # Even with the dashboard and usage reports off, the API server starts and asks three
            # clouds' metadata servers where it is. No option stops that, and we need none of it.
            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except (ImportError, AttributeError) as error:
            raise FedoptError(
                f"fedopt cannot keep Ray {ray.__version__} to this machine ({error}). "
                f"Run: pip install '{TESTED_VERSIONS}'. Or start Ray yourself, and set RAY_ADDRESS."
            ) from error
        yield


@contextlib.contextmanager
def _keeping_signals() -> Iterator[None]:
    """Ray installs a handler for SIGTERM that would exit without saving."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _check_listening(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    if parts := re.fullmatch(r"\[?([^/]+?)\]?:(\d+)", address):
        try:
            socket.create_connection((parts[1], int(parts[2])), _SECONDS_TO_CONNECT).close()
        except (OSError, OverflowError) as error:
            raise InputError(
                f"RAY_ADDRESS is {address}, where nothing answers ({error}). "
                "Start Ray there, or unset it to use this machine."
            ) from None


def _join(ray: Any, address: str) -> None:
    _check_listening(address)
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise FedoptError(f"Cannot join RAY_ADDRESS={address}: {error}") from error


@contextlib.contextmanager
def connected(settings: ExecutionSettings, cpus_each: int = 1) -> Iterator[Allotment]:
    """Uses the Ray that this process has, else the one at RAY_ADDRESS, else a new one."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(_ALWAYS))
        import ray

        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            if address == "local":
                stack.enter_context(on_loopback())
            stack.callback(ray.shutdown)
            with _keeping_signals():
                if address == "local":
                    cpus = max(available_cores(), (settings.workers or 1) * cpus_each)
                    options: Any = {
                        "include_dashboard": False,
                        "resources": dict(NO_TPUS),
                        **_QUIET,
                    }
                    ray.init(address, num_cpus=cpus, **options)
                else:
                    _join(ray, address)
        yield _allot(ray.cluster_resources(), settings, cpus_each)


def _allot(resources: dict[str, float], settings: ExecutionSettings, cpus_each: int) -> Allotment:
    keeps_to_cpus = settings.devices is not None or settings.engine == "tff"
    gpus = 0 if keeps_to_cpus else int(resources.get("GPU", 0))
    fitting = gpus or int(resources.get("CPU", 0)) // cpus_each
    return Allotment(settings.workers or max(fitting, 1), cpus_each, min(gpus, 1))


def start_actor(cls: type, allotment: Allotment, *arguments: Any, **options: Any) -> Any:
    import ray

    reserved = {"num_cpus": allotment.cpus, "num_gpus": allotment.gpus}
    actor_class: Any = ray.remote(cls)
    return actor_class.options(scheduling_strategy="SPREAD", **reserved, **options).remote(
        *arguments
    )
