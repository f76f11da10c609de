from dataclasses import dataclass
from typing import Literal

from fedopt.engines.devices import parse as parse_devices
from fedopt.errors import SettingError
from fedopt.machine import available_cores
from fedopt.settings import Settings, setting


@dataclass(frozen=True)
class ExecutionSettings(Settings):
    """Where and how a run executes. None of this is part of its identity."""

    engine: Literal["native", "tff"] = setting("native", "What runs the rounds.")
    devices: str | None = setting(
        None, "Devices such as gpu:0,gpu:1; by default every GPU found, else the CPU."
    )
    threads: int | None = setting(
        None,
        "Most clients trained at once; by default one for each core.",
        at_least=1,
        at_most=1024,
    )
    stack_clients: bool | None = setting(
        None, "Train several clients in one batched step; by default where that pays."
    )
    debug: bool = setting(
        False, "One thread, every step in Python and no trial calls, for breakpoints."
    )
    executor: Literal["local", "ray", "slurm"] = setting(
        "local", "What spreads the work; slurm is for sweeps."
    )
    workers: int | None = setting(
        None, "Worker processes of a sweep or of Ray.", at_least=1, at_most=10_000
    )

    def validate(self) -> None:
        if self.devices is not None:
            parse_devices(self.devices)
        if self.debug and (self.engine, self.executor) != ("native", "local"):
            raise SettingError("debug", "runs in this process. Drop --engine and --executor.")

    @property
    def thread_count(self) -> int:
        return 1 if self.debug else self.threads or available_cores()
