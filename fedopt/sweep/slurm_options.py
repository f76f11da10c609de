"""What a sweep asks of Slurm, and how that reads as options of `sbatch`."""

import os
import re
from dataclasses import dataclass

from fedopt.errors import SettingError
from fedopt.settings import Settings, setting

_MOST_GPUS = 1024
_FROM_THE_ENVIRONMENT = ("partition", "account", "qos", "constraint", "reservation", "wckey")
_WITH_A_FLAG = {
    **{name: name for name in (*_FROM_THE_ENVIRONMENT, "gres")},
    "time": "minutes",
    "cpus-per-task": "cpus",
    "mem": "mem_gb",
}
# A job is one task, which the sweep finds by its name and which requeues itself on a signal.
_RESERVED = (
    *("array", "chdir", "clusters", "error", "job-name", "no-requeue", "nodes", "ntasks"),
    *("ntasks-per-gpu", "ntasks-per-node", "open-mode", "output", "parsable", "quiet", "requeue"),
    *("signal", "test-only", "uid", "wait", "wrap"),
)


@dataclass(frozen=True)
class Slurm(Settings):
    partition: str | None = setting(None, "The partition to submit to.")
    account: str | None = setting(None, "The account to charge.")
    qos: str | None = setting(None, "The quality of service.")
    constraint: str | None = setting(None, "Features that a node must have.")
    minutes: int = setting(240, "A job's time limit; it is requeued at the end.", at_least=5)
    cpus: int = setting(1, "Cores of each job; without GPUs, a worker on each.", at_least=1)
    gpus: int = setting(0, "GPUs of each job.", at_least=0, at_most=_MOST_GPUS)
    workers_per_gpu: int = setting(
        1, "Workers that share a GPU. A job gets at least a core for each.", at_least=1, at_most=64
    )
    mem_gb: int | None = setting(None, "Memory of each job.", at_least=1)
    gres: str | None = setting(None, "Generic resources of each job, such as gpu:a100:2.")
    reservation: str | None = setting(None, "The reservation to run in.")
    wckey: str | None = setting(None, "The workload characterization key.")
    option: tuple[str, ...] = setting((), "Any other option of sbatch, such as --exclude=node7.")

    def validate(self) -> None:
        # They are written into the batch script.
        for name, value in vars(self).items():
            if isinstance(value, str) and not re.fullmatch(r"[!-~]+", value):
                raise SettingError(name, f"must be one word, not {value!r}.")
        names = [_parse(text)[0] for text in self.option]
        for name in names:
            if names.count(name) > 1:
                raise SettingError("option", f"has --{name} twice. Drop one.")
            if self.gpus and name.startswith("gpus"):
                raise SettingError("option", f"has --{name}, and --slurm_gpus is set. Drop one.")
        in_gres = _gpus_in(self.gres)
        if in_gres and self.gpus:
            raise SettingError("gres", "asks for GPUs, and so does --slurm_gpus. Drop one.")
        if self.workers_per_gpu > 1 and not self.gpu_count:
            raise SettingError("workers_per_gpu", "is set, but a job has no GPU. Set --slurm_gpus.")
        if in_gres > _MOST_GPUS:
            raise SettingError("gres", f"may ask for at most {_MOST_GPUS} GPUs.")

    @property
    def gpu_count(self) -> int:
        """Those that each job is known to get. An `option` may bring others."""
        return self.gpus or _gpus_in(self.gres)

    @property
    def gpu_workers(self) -> int:
        return self.gpu_count * self.workers_per_gpu

    @property
    def cores(self) -> int:
        """A GPU's worker is bound by its host, so it needs a core of its own."""
        return max(self.cpus, self.gpu_workers)

    def sbatch_options(self) -> dict[str, str | bool]:
        """By their long names. Those without a value are True."""
        values = {
            **{
                name: getattr(self, name) or os.environ.get(f"SBATCH_{name.upper()}")
                for name in _FROM_THE_ENVIRONMENT
            },
            "gres": self.gres,
            "cpus-per-task": self.cores,
            "gpus-per-node": self.gpus,
            "mem": self.mem_gb and f"{self.mem_gb}G",
        }
        given = {name: str(value) for name, value in values.items() if value}
        return {**given, **dict(map(_parse, self.option))}


def _gpus_in(gres: str | None) -> int:
    """Each resource is written NAME[:TYPE][:COUNT]."""
    count = 0
    for resource in (gres or "").split(","):
        name, *details = resource.split(":")
        if name == "gpu":
            has_count = details and re.fullmatch(r"\d{1,18}", details[-1])
            count += int(details[-1]) if has_count else 1
    return count


def _parse(text: str) -> tuple[str, str | bool]:
    # sbatch would drop a backslash, even between quotes.
    parts = re.fullmatch(r"(?:--)?([a-z][a-z0-9-]*)(?:=([^\\]+))?", text)
    if parts is None or not text.isprintable():
        raise SettingError("option", f"must be like --exclusive or --name=value, not {text!r}.")
    name, value = parts.groups()
    # Some sites insist that a job states its one task.
    if name in ("nodes", "ntasks", "ntasks-per-node") and value == "1":
        return name, value
    # sbatch takes any beginning of a name for the name.
    for whole in (*_WITH_A_FLAG, *_RESERVED):
        if whole.startswith(name) and whole in _WITH_A_FLAG:
            raise SettingError("option", f"has --{name}. Use --slurm_{_WITH_A_FLAG[whole]}.")
        if whole.startswith(name):
            raise SettingError("option", f"has --{name}, but the sweep depends on --{whole}.")
    return name, value or True
