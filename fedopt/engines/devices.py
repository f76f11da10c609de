"""The devices that a run uses, by short names such as `gpu:0`."""

import functools
import logging
import os
import re
import shutil
import subprocess
import sys

from fedopt import backend
from fedopt.backend import Backend
from fedopt.engines import runtime
from fedopt.errors import FlagError, SettingError

_log = logging.getLogger(__name__)

_COUNT_GPUS = (
    "import sys; from fedopt.engines import runtime; print(runtime.of(sys.argv[1]).count_gpus())"
)
_GPU_ADVICE = {
    "tensorflow": "It needs a driver and its CUDA build: pip install 'fedopt[cuda]'.",
    "torch": "It needs a driver and a CUDA build of torch.",
}


def parse(text: str) -> list[str]:
    """Names such as `gpu:0`, from the value of --devices. `gpu` alone is the first."""
    words = [word.strip().lower() for word in text.split(",")]
    matches = [re.fullmatch(r"/?(cpu|gpu)(?::(\d+))?", word) for word in words]
    names = [f"{match[1]}:{int(match[2] or 0)}" for match in matches if match]
    if len(set(names)) != len(words):
        raise SettingError("devices", f"must name devices once each, as gpu:0,gpu:1, not {text!r}.")
    if len({is_accelerator(name) for name in names}) > 1:
        raise SettingError(
            "devices", "mixes CPUs and GPUs, so the GPUs would wait. Choose one kind."
        )
    return names


def is_accelerator(name: str) -> bool:
    return not name.startswith("cpu")


def keeps_to_cpus(text: str | None) -> bool:
    return text is not None and not is_accelerator(parse(text)[0])


def _ask_driver(field: str) -> list[str]:
    """One line for each GPU of the machine, or none if there is no driver."""
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.stdout.split() if answer.returncode == 0 else []


def least_gpu_memory() -> int | None:
    """In bytes, of the machine's smallest GPU, if the driver tells."""
    sizes = [int(line) for line in _ask_driver("memory.total") if line.isdigit()]
    return min(sizes) * 2**20 if sizes else None


def has_gpus() -> bool:
    """Whether this process was given a GPU, whether or not a framework can use it."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return bool(_ask_driver("index"))
    return bool(re.match(r"\d|GPU-|MIG-", visible))


@functools.cache
def gpu_names(framework: Backend) -> list[str]:
    """The GPUs that a framework can use, found without importing it into this process."""
    if not has_gpus():
        return []
    command = [sys.executable, "-c", _COUNT_GPUS, framework]
    answer = subprocess.run(command, capture_output=True, text=True)
    count = int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0
    return [f"gpu:{index}" for index in range(count)]


def warn_of_idle_gpus(framework: Backend) -> None:
    """For a run that was left to choose its devices, and found only the CPU."""
    if has_gpus():
        _log.warning(
            "This process has a GPU, but %s cannot use it, so the work is done on the CPU. %s "
            "With --devices=cpu, this is not said again.",
            backend.NAMES[framework],
            _GPU_ADVICE[framework],
        )


def absent(name: str, found: list[str], framework: Backend) -> FlagError:
    hint = f" for {backend.NAMES[framework]}. {_GPU_ADVICE[framework]}"
    listed = ", ".join(found) + (hint if is_accelerator(name) else ".")
    return FlagError("devices", f"names {name}, but there is only {listed}")


def select(text: str | None, framework: Backend) -> list[str]:
    """The devices asked for; by default every GPU, else the CPU. The framework is set up."""
    found = runtime.of(framework).configure(uses_gpus=not keeps_to_cpus(text))
    if text is None:
        if gpus := [name for name in found if is_accelerator(name)]:
            return gpus
        warn_of_idle_gpus(framework)
        return ["cpu:0"]
    for name in parse(text):
        if name not in found:
            raise absent(name, found, framework)
    return parse(text)
