"""Runs the GPU's tests, and times fedopt beside a plain PyTorch loop on the same card.

usage: python -m benchmarks.gpu [--workloads ...] [--skip_tests] [--allow_cpu]

It needs the checkout, PyTorch and small wheels, but no TensorFlow and no data set.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.rounds import workloads
from benchmarks.rounds.environments import ROOT
from benchmarks.rounds.process import Contender

_WORKLOADS = ["logistic", "2nn", "cnn", "cifar", "lstm", "resnet"]
_TURNS = 3


def row_of(name: str) -> list[str]:
    clients = workloads.random_clients(name)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workloads.save(data := Path(folder) / "clients.npz", clients)
        both = [
            stack.enter_context(contextlib.closing(Contender(contender, name, data)))
            for contender in ("fedopt_torch", "torch_loop")
        ]
        for contender in both * _TURNS:
            contender.take_turn(at_least_seconds=1)
    ours, loop = (statistics.median(contender.seconds) for contender in both)
    return [name, f"{ours:.3f}", f"{loop:.3f}", f"{loop / ours:.1f}", f"{len(clients) / ours:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="+", choices=_WORKLOADS, default=_WORKLOADS)
    parser.add_argument("--skip_tests", action="store_true")
    parser.add_argument("--allow_cpu", action="store_true", help="to try this script")
    options = parser.parse_args()
    if not (torch.cuda.is_available() or options.allow_cpu):
        raise SystemExit("PyTorch finds no GPU. It needs a driver and a CUDA build of torch.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/gpu"]
    failed = not options.skip_tests and subprocess.run(tests, cwd=ROOT).returncode
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"\n{device}, PyTorch {torch.__version__}, float32. Median seconds of a round:\n")
    print("| Workload | fedopt | Plain loop | Loop ÷ fedopt | fedopt's clients a second |")
    print("|---|---:|---:|---:|---:|")
    for name in options.workloads:
        print("|", " | ".join(row_of(name)), "|", flush=True)
    if failed:
        raise SystemExit("Some of the tests above have failed.")


if __name__ == "__main__":
    main()
