"""The peak memory of a client with 200 and with 20,000 images of 224 × 224, over five epochs.

usage: python -m benchmarks.dataset_memory
"""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil
import torch
from torch import nn

import fedopt


class Generated(torch.utils.data.Dataset):
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 224, 224), index % 2 - 0.5), index % 2


def build() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 28 * 28, 2))


def train(images: int) -> None:
    data = fedopt.data.from_torch([Generated(images)], Generated(100))
    flags = {"client_epochs_per_round": 5, "client_learning_rate": 0.001, "total_rounds": 1}
    with tempfile.TemporaryDirectory() as folder:
        fedopt.run(data=data, model=build, root_output_dir=folder, **flags)


def peak_megabytes(images: int) -> float:
    """Of the run and its loaders together, with shared pages counted once."""
    command = [sys.executable, "-m", "benchmarks.dataset_memory", str(images)]
    peak = 0
    with subprocess.Popen(command) as process:
        run = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_full_info().pss for p in (run, *run.children())))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("The run failed.")
    return peak / 2**20


if __name__ == "__main__":
    if sys.argv[1:]:
        train(int(sys.argv[1]))
    else:
        for count in (200, 20_000):
            print(f"{count:,} images: {peak_megabytes(count):.0f} MiB")
