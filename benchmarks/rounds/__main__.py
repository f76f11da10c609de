"""Times whole rounds of fedopt and its peers, taking turns on the same clients.

usage: python -m benchmarks.rounds [--contenders ...] [--workloads ...] [--data_path ...]

For a GPU, there is benchmarks.gpu.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.rounds import workloads
from benchmarks.rounds.environments import python_for
from benchmarks.rounds.process import Contender

DEFAULT_CONTENDERS = ["fedopt", "keras", "tff", "fedjax", "pfl", "flower"]
CONTENDERS = [*DEFAULT_CONTENDERS, "fedopt_torch", "torch_loop"]
_LACK_THE_RESNET = ("keras", "tff", "fedjax")


def matmul_rate() -> float:
    """The best float32 operations per second of NumPy's matmul, on all cores."""
    matrix, seconds = np.ones((2000, 2000), np.float32), []
    for _ in range(5):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(seconds)


def compare(name: str, clients: workloads.Clients, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workloads.save(data := Path(folder) / "clients.npz", clients)
        contenders = [
            stack.enter_context(contextlib.closing(Contender(contender, name, data)))
            for contender in options.contenders
            if name != "resnet" or contender not in _LACK_THE_RESNET
        ]
        rate = 0.0
        for _ in range(options.turns):
            rate = max(rate, matmul_rate())
            for contender in contenders:
                contender.take_turn(at_least_seconds=1)
        flops = workloads.WORKLOADS[name].flops(sum(len(y) for _, y in clients))
        ours = statistics.median(contenders[0].seconds)
        for contender in contenders:
            median = statistics.median(contender.seconds)
            cells = [name, contender.name, f"{median:.3f}", f"{min(contender.seconds):.3f}"]
            cells += [f"{median / ours:.2f}", f"{contender.first_round:.1f}"]
            cells += [f"{contender.peak_megabytes():.0f}"]
            cells += [f"{flops / median / rate:.0%} of {rate / 1e9:.0f}"]
            print("|", " | ".join([*cells, f"{contender.loss:.2f}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [
        name for name in workloads.WORKLOADS if name not in ("digits", "cifar") and "_" not in name
    ]
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=DEFAULT_CONTENDERS)
    parser.add_argument("--workloads", nargs="+", choices=workloads.WORKLOADS, default=names)
    parser.add_argument("--turns", type=int, default=3, help="each lasts a second or a round")
    parser.add_argument(
        "--data_path", type=Path, nargs=2, metavar=("FEMNIST", "SHAKESPEARE"), help="real data"
    )
    options = parser.parse_args()
    for contender in options.contenders:
        python_for(contender)
    header = ["Workload", "Contender", "Median round, s", "Fastest, s", "Times the first"]
    header += ["Launch to round 1, s", "Peak MiB", "Of matmul rate, GFLOP/s", "Last loss"]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name in options.workloads:
        if name == "digits":
            clients = workloads.digits_clients()
        elif name.endswith(workloads.DATASET):
            clients = workloads.fashion_clients(name)
        elif options.data_path and name != "resnet":
            clients = workloads.real_clients(name, options.data_path[name == "lstm"])
        else:
            clients = workloads.random_clients(name)
        compare(name, clients, options)


if __name__ == "__main__":
    main()
